"""Dates and times as features."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from catfast.data.options import ReadOptions
from catfast.errors import CatfastError
from tests.data.samples import features, read

MOMENTS = [datetime(2021, 1, 1) + timedelta(minutes=7919 * i) for i in range(200)]


def read_dates(cells, **options):
    columns = {"when": cells, "x": np.arange(len(cells)) % 7 / 2, "y": np.arange(len(cells)) % 2}
    return read(pa.table(columns), label="y", **options)[0]


def encoded(dataset, cells):
    (batch,) = dataset.preprocessing.stream({"when": cells, "x": [0] * len(cells)}, ReadOptions())
    return dataset.preprocessing.transform(batch, ReadOptions(notice=lambda _: None))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S.000-05:30",
        "%d.%m.%Y %H:%M",
        " %m/%d/%y %I:%M %p",
        "%b %d, %Y, %I:%M\N{NARROW NO-BREAK SPACE}%p",
        "%a, %d %b %Y %H:%M:%S +0100",
    ],
)
def test_every_way_to_write_them_gives_the_same_features(form):
    written = read_dates([moment.strftime(form) for moment in MOMENTS] + ["NA", ""])
    assert np.array_equal(features(written), features(read_dates([*MOMENTS, None, None])))


@pytest.mark.parametrize(
    ("form", "count", "cycles", "has_trend"),
    [
        ("%Y-%m-%d %H:%M", 200, "time of day,weekday,day of the month,time of year", True),
        ("%Y-%m-%d", 40, "weekday,day of the month", True),
        ("%Y-%m", 200, "time of year", True),
        ("%H:%M", 200, "time of day", False),
    ],
)
def test_a_cycle_must_come_round(form, count, cycles, has_trend):
    _, dates = read_dates([each.strftime(form) for each in MOMENTS[:count]]).preprocessing.columns
    assert (",".join(dates.cycles), bool(dates.span)) == (cycles, has_trend)


def test_the_trend_ends_with_the_training_data():
    assert encoded(read_dates(MOMENTS), ["1990-01-01", "2090-01-01"])[:, 1] == pytest.approx(
        [-(3**0.5), 3**0.5]
    )
    never = read_dates([*MOMENTS, *[datetime(9999, 12, 31)] * 20], test=0, validation=0)
    assert encoded(never, MOMENTS[-1:])[0, 1] == pytest.approx(3**0.5)
    assert np.array_equal(encoded(never, ["9999-12-31"]), encoded(never, [""]))
    names = read_dates(MOMENTS, time="when").preprocessing.feature_names()
    assert "when" not in names
    assert "when: weekday, sine 1" in names
    assert read_dates(MOMENTS, time="when", ignore="when").preprocessing.feature_names() == ["x"]


@pytest.mark.parametrize(
    ("form", "meant"), [("%d/%m/%Y", "2022-02-01"), ("%m/%d/%Y", "2022-01-02")]
)
def test_new_dates_are_read_in_the_order_of_training(form, meant):
    dataset = read_dates([moment.strftime(form) for moment in MOMENTS])
    assert np.array_equal(encoded(dataset, ["01/02/2022"]), encoded(dataset, [meant]))
    for bad in ("31/31/2022", "2022-02-01 25:00", "soon", 44593):
        with pytest.raises(CatfastError, match=f"data row 1 has '{bad}'"):
            encoded(dataset, [bad])


def test_doubtful_dates_are_left_out():
    either = [f"{day}/{month}/2024" for day in range(1, 13) for month in range(1, 13)]
    assert "day or month" in read_dates(either).left_out["when"]
    cells = [*map(str, MOMENTS), "never"]
    assert "row 201 has 'never'" in read_dates(cells).left_out["when"]
    assert not read_dates(cells, missing="never").left_out
