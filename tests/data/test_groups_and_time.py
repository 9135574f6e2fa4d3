from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest

from catfast.errors import CatfastError
from tests.data.samples import pictures, read


def visits(count=400, patients=80, seed=0, **more):
    draw = np.random.default_rng(seed)
    columns = {
        "who": draw.integers(0, patients, count),
        "day": draw.permutation(count) // 2,
        "x": draw.normal(size=count),
        "y": (draw.random(count) < 0.3).astype(int),
    }
    return pa.table(columns | more)


def values(table, name, dataset):
    return {part: table[name].to_numpy()[rows] for part, rows in dataset.rows.items()}


def are_apart(by_part):
    return not any(set(one) & set(other) for one, other in combinations(by_part.values(), 2))


def are_in_order(by_part):
    return all(one.max() < other.min() for one, other in combinations(by_part.values(), 2))


@pytest.mark.parametrize("patients", [4, 80])
def test_a_group_stays_on_one_side_and_is_no_feature(patients):
    table = visits(patients=patients)
    dataset, _ = read(table, label="y", group="who")
    assert list(dataset.parts) == ["train", "validation", "test"]
    assert are_apart(values(table, "who", dataset))
    assert are_apart(dataset.groups)
    assert sum(len(set(groups)) for groups in dataset.groups.values()) == patients
    assert dataset.preprocessing.feature_names() == ["day", "x"]


def test_the_latest_rows_are_tested_on():
    table = visits()
    dataset, _ = read(table, label="y", time="day")
    assert [dataset.count(part) for part in dataset.parts] == [288, 32, 80]
    assert are_in_order(values(table, "day", dataset))
    assert "day" not in dataset.preprocessing.feature_names()


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y %I:%M %p", "%b %d, %Y", "%Y-%m-%dT%H:%M+02:00", None]
)
def test_dates_are_ordered_however_they_are_written(form):
    table = visits()
    days = (np.datetime64("2023-11-01") + table["day"].to_numpy().astype("m8[D]")).tolist()
    written = visits(day=[day.strftime(form) for day in days] if form else days)
    assert are_in_order(values(table, "day", read(written, label="y", time="day")[0]))


@pytest.mark.parametrize(
    ("days", "cause"),
    [
        (["01/02/2024", "02/01/2024"], "day or month"),
        (["2024-01-01", "soon"], "'soon', which is no time"),
        (["2024-01-01", None], "row 2 has no time"),
        ([5, 5], "too few different times"),
    ],
)
def test_times_that_give_no_order(days, cause):
    with pytest.raises(CatfastError, match=cause):
        read(visits(day=days * 200), label="y", time="day")


def test_groups_and_time_both_hold():
    table = visits(2000, 400)
    dataset, notices = read(table, label="y", group="who", time="day")
    assert f"{2000 - sum(map(len, dataset.rows.values())):,} rows" in notices[-1]
    for each in (dataset, *dataset.folds(3, 0)):
        assert are_apart(values(table, "who", each))
        assert are_in_order(values(table, "day", each))


def test_folds_cover_all_but_the_test_part_and_fit_their_own_preprocessing():
    table = visits()
    dataset, _ = read(table, label="y", group="who")
    folds = list(dataset.folds(4, 0))
    tested = np.concatenate([each.rows["test"] for each in (dataset, *folds)])
    assert sorted(tested) == list(range(400))
    for fold in folds:
        assert list(fold.parts) == ["train", "validation", "test"]
        assert are_apart(
            values(table, "who", fold) | {"run": values(table, "who", dataset)["test"]}
        )
        assert np.array_equal(fold.targets["test"], values(table, "y", fold)["test"])
        mean = fold.preprocessing.to_dict()["numbers"][1]["mean"]
        assert mean == pytest.approx(values(table, "x", fold)["train"].mean())


def test_folds_are_stratified_and_too_many_are_refused():
    dataset, _ = read(pictures(50), test=0)
    assert [fold.targets["test"].sum() for fold in dataset.folds(5, 0)] == [5] * 5
    with pytest.raises(CatfastError, match="fewer --folds"):
        dataset.folds(26, 0)


def test_folds_go_forward_in_time():
    table = visits()
    dataset, _ = read(table, label="y", time="day")
    days = [values(table, "day", fold) for fold in dataset.folds(3, 0)]
    assert all(map(are_in_order, days))
    assert [(d["test"].min(), d["test"].max()) for d in days] == [(40, 79), (80, 119), (120, 159)]


def test_groups_that_the_datas_own_split_shares_are_reported():
    test = visits(4, seed=1, who=[3, 3, 500, 501])
    dataset, notices = read(visits(patients=20), test, label="y", group="who")
    assert "share 1 of its 22 groups" in notices[-1]
    assert len(set(dataset.groups["test"])) == 3
    assert dataset.rows["test"].tolist() == [400, 401, 402, 403]


def test_pictures_have_no_columns():
    with pytest.raises(CatfastError, match="columns of a table"):
        read(pictures(), group="who")
