"""A column means the same however it is written, and odd values do not decide the model."""

from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch

from catfast.data.options import ReadOptions
from catfast.data.tables.extensions import without_extension
from catfast.data.tables.preprocessing import TablePreprocessing
from catfast.errors import CatfastError
from tests.data.samples import read, write_csv

COUNT = 200
DRAW = np.random.default_rng(0)
NOISE, LABELS = DRAW.normal(size=COUNT), DRAW.integers(0, 2, COUNT)
SIZES = DRAW.integers(40, 200, COUNT)
FLAGS = DRAW.integers(0, 2, COUNT)


def fitted_on(cells, **options):
    """As it comes back from a model file."""
    table = pa.table({"c": cells, "x": NOISE, "y": LABELS})
    dataset, _ = read(table, label="y", test=0, validation=0, **options)
    return TablePreprocessing.from_dict(dataset.preprocessing.to_dict())


def coded(fitted, inputs):
    """The features of new data, and the notices."""
    notices = []
    options = ReadOptions(notice=notices.append)
    batches = [fitted.transform(batch, options) for batch in fitted.stream(inputs, options)]
    return np.concatenate(batches), notices


def column(cells):
    return {"c": cells, "x": NOISE[: len(cells)]}


def assert_interchangeable(*forms):
    for trained in forms:
        fitted = fitted_on(trained)
        expected, _ = coded(fitted, column(trained))
        assert expected.shape[1] > 1
        for form in forms:
            features, notices = coded(fitted, column(form))
            np.testing.assert_allclose(features, expected, atol=1e-6)
            assert not notices


def test_flags_however_they_are_spelled():
    words = [np.array(pair)[FLAGS] for pair in (("False", "True"), ("no", "YES"), ("N", "Y"))]
    assert_interchangeable(FLAGS, FLAGS.astype(bool), FLAGS.astype(float), *words)
    assert fitted_on(words[0]) == fitted_on(FLAGS)


def test_durations_and_dates_at_any_resolution():
    assert_interchangeable(*(SIZES.astype("m8[s]").astype(f"m8[{u}]") for u in ("s", "us", "ns")))
    days = np.datetime64("2024-01-01") + (SIZES % 3).astype("m8[D]")
    assert_interchangeable(days, days.astype("M8[us]"), days.astype("M8[ns]"))


@pytest.mark.parametrize("step", ["1D", "7h", "1234567ms"])
def test_durations_as_pandas_and_python_write_them(step, tmp_path):
    pandas = pytest.importorskip("pandas")
    spans = pandas.Series((SIZES - 50) * 3 * pandas.Timedelta(step)).mask(NOISE > 2)
    spans.to_csv(tmp_path / "a.csv", index=False, header=False, na_rep="NaT")
    forms = [spans, (tmp_path / "a.csv").read_text().splitlines()]
    if step == "7h":
        forms.append([None if pandas.isna(span) else str(span.to_pytimedelta()) for span in spans])
    assert_interchangeable(*forms)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("unit", ["Y", "Y-JUN", "Q", "Q-MAR", "M", "W", "W-WED", "B", "2D", "min"])
def test_a_period_is_its_start(unit):
    pandas = pytest.importorskip("pandas")
    days = pandas.Series(np.datetime64("1960-01-01") + (97 * SIZES).astype("m8[D]")).mask(NOISE > 2)
    periods = days.dt.to_period(unit)
    assert_interchangeable(periods, periods.dt.start_time)


def test_periods_in_parquet_need_no_pandas(tmp_path):
    months = SIZES + 500
    tags = {b"ARROW:extension:name": b"pandas.period", b"ARROW:extension:metadata": b'{"freq":"M"}'}
    starts = without_extension(pa.array(months), tags)
    np.testing.assert_array_equal(starts, months.astype("M8[M]"))
    schema = pa.schema([pa.field("c", pa.int64(), metadata=tags), ("x", pa.float64())])
    pyarrow.parquet.write_table(pa.table(column(months), schema), tmp_path / "a.parquet")
    fitted = fitted_on(starts)
    np.testing.assert_array_equal(
        coded(fitted, tmp_path / "a.parquet")[0], coded(fitted, column(starts))[0]
    )


@pytest.mark.parametrize("right", [True, False])
def test_intervals_are_the_categories_that_their_text_is(right):
    pandas = pytest.importorskip("pandas")
    bins = pandas.Series(pandas.cut(SIZES, [50, 80.5, 120, 300], right=right))
    assert_interchangeable(bins, [None if pandas.isna(each) else str(each) for each in bins])


def test_uuids_that_repeat_keep_their_rows_together():
    patients = [UUID(int=(2**127 + 7919**8 * int(size))).bytes for size in SIZES]
    for kind in (pa.uuid(), pa.binary(16)):
        table = pa.table({"c": pa.array(patients, kind), "x": NOISE, "y": LABELS})
        assert "stay on one side" in read(table, label="y")[0].left_out["c"]


def test_tiny_numbers_have_a_scale():
    expected, _ = coded(fitted_on(SIZES), column(SIZES))
    tiny = SIZES * 1e-200
    np.testing.assert_allclose(coded(fitted_on(tiny), column(tiny))[0], expected, atol=1e-6)


def test_columns_in_a_dict_or_a_record_array():
    columns = {"c": SIZES, "x": NOISE, "y": LABELS}
    tensors = {name: torch.tensor(values) for name, values in columns.items()}
    records = np.rec.fromarrays(columns.values(), names=list(columns))
    for data in (columns, tensors, records):
        dataset, _ = read(data, label="y", test=0, validation=0)
        assert (dataset.name, dataset.preprocessing) == ("the table", fitted_on(SIZES))


@pytest.mark.parametrize(
    "form", ["USD {}.00", "{} EUR", "R$ {}", "${}", "{} €", "{}kg", "{} km/h", "{} m²"]
)
def test_numbers_with_one_unit(form):
    written = [form.format(size) for size in SIZES]
    fitted = fitted_on(written)
    expected, _ = coded(fitted_on(SIZES), column(SIZES))
    for cells in (written, SIZES):
        np.testing.assert_allclose(coded(fitted, column(cells))[0], expected)
    for other in ("GBP 5", "£5"):
        with pytest.raises(CatfastError, match=other):
            coded(fitted, column([other]))


def test_several_units_and_names_with_a_number_are_no_quantities():
    for pair in (("USD", "JPY"), "$¥"):
        mixed = [f"{pair[size % 2]} {size}" for size in SIZES]
        dataset, _ = read(pa.table({"c": mixed, "x": NOISE, "y": LABELS}), label="y")
        assert dataset.left_out == {"c": "numbers in several units"}
    assert fitted_on(mixed, numeric=["c"]) == fitted_on(SIZES)
    for form in ("Room {}", "{}G"):
        assert fitted_on([form.format(size % 3) for size in SIZES]).shape == (4,)


def test_leading_zeros_make_codes():
    codes = 1010 * (1 + SIZES % 12)
    fitted = fitted_on([f"{code:05}" for code in codes])
    assert fitted.shape == (13,)
    assert (coded(fitted, column(codes))[0][:, 1:].sum(axis=1) == 1).all()
    assert fitted_on(["007", *map(str, SIZES[1:])]).shape == (2,)


def test_a_declared_type_makes_categories(tmp_path):
    pandas, polars = pytest.importorskip("pandas"), pytest.importorskip("polars")
    columns = {"c": SIZES % 4, "x": NOISE, "y": LABELS}
    frame = pandas.DataFrame(columns).astype({"c": "category", "y": "category"})
    frame.to_parquet(tmp_path / "a.parquet")
    text = polars.DataFrame(columns).cast({"c": polars.String})
    kinds = (polars.Categorical, polars.Enum(list("0123")))
    for source in (frame, tmp_path / "a.parquet", *(text.cast({"c": kind}) for kind in kinds)):
        fitted = read(source, label="y")[0].preprocessing
        assert fitted.feature_names() == ["x", "c = 0", "c = 1", "c = 2", "c = 3"]
        assert np.array_equal(coded(fitted, source)[0][:, 1:].argmax(axis=1), SIZES % 4)


def test_a_column_that_cannot_be_converted_is_not_taken_for_blank():
    with pytest.raises(CatfastError, match="'c' holds values of type list"):
        coded(fitted_on(SIZES), pa.table(column([[1], [2]])))


def test_that_a_number_is_missing_is_a_feature():
    fitted = fitted_on(np.where(LABELS, np.nan, SIZES))
    assert fitted.feature_names() == ["c", "c = (missing)", "x"]
    assert coded(fitted, column([None, 50]))[0][:, 1].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("wild", "marks"),
    [
        ([999999] * 2, ["c = 999999"]),
        ([-999] * 30 + [9998, 9999] * 5, ["c = -999", "c = 9998", "c = 9999"]),
        ([1e9], []),
        ([1e4, 1e5, 2e5, 3e5, 4e5], []),
    ],
)
def test_wild_values_do_not_flatten_the_others(wild, marks):
    cells = np.r_[wild, SIZES[len(wild) :]]
    fitted = fitted_on(cells)
    assert fitted.feature_names() == ["c", *marks, "x"]
    scores = coded(fitted, column(cells))[0][:, 0]
    assert scores[len(wild) :].std() > 0.5
    assert np.abs(scores).max() < 10


@pytest.mark.parametrize("cells", [SIZES * 10.76, SIZES / 1000, [5000], [None] * 3])
def test_new_data_far_from_the_training_data_is_named(cells):
    (notice,) = coded(fitted_on(SIZES), column(cells))[1]
    assert notice.startswith("Column 'c'")
    assert notice.endswith(f"from {SIZES.min()} to {SIZES.max()}.")


def test_another_unit_within_the_range_and_blank_categories_are_named():
    assert "tiny" in coded(fitted_on(SIZES - 40), column((SIZES - 40) / 1000))[1][0]
    assert "blank in every" in coded(fitted_on(["a", "b"] * 100), column([None] * 5))[1][0]


def test_ordinary_new_data_gets_no_notice():
    fitted = fitted_on(np.where(FLAGS, np.nan, SIZES))
    for cells in ([None], [205], [100, 150, 260], SIZES):
        assert not coded(fitted, column(cells))[1]


def test_a_model_remembers_the_decimal_mark(tmp_path):
    fitted = fitted_on(SIZES * 10, decimal=",")
    expected, _ = coded(fitted, {"c": [1234, 987], "x": [1, 1]})
    for text in ("c;x\n1.234;1\n987;1\n", "c;x\n1,234;1.0\n987;1.0\n"):
        assert np.array_equal(coded(fitted, write_csv(tmp_path / "a.csv", text))[0], expected)


def test_dicts_and_single_rows():
    pandas = pytest.importorskip("pandas")
    fitted = fitted_on(["a", "b"] * 100)
    columns = {"c": ["b", "a"], "x": [0.5, None]}
    expected, _ = coded(fitted, pa.table(columns))
    rows = [{"x": 0.5, "c": "b"}, {"c": "a"}]
    for inputs in (columns, rows, [["b", 0.5], ["a", None]]):
        assert np.array_equal(coded(fitted, inputs)[0], expected)
    for one in (rows[0], ["b", 0.5], ("b", "0.5"), np.array(["b", 0.5]), pandas.Series(rows[0])):
        assert np.array_equal(coded(fitted, one)[0], expected[:1])
    with pytest.raises(CatfastError, match="lacks columns that the model needs: 'x'"):
        coded(fitted, rows[1])
    with pytest.raises(CatfastError, match="columns of 1 and of 2 values"):
        coded(fitted, {"c": ["a"], "x": [1, 2]})
