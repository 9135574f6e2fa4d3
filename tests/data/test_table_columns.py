import numpy as np
import pyarrow
import pytest

from catfast.data.tables.cells import readings
from catfast.data.tables.encoders import NumberEncoder
from catfast.errors import CatfastError
from tests.data.samples import customers, features, read, write_csv

COUNT = 120
RANDOM = np.random.default_rng(0)


def read_column(name, cells, **options):
    columns = {name: cells, "x": RANDOM.normal(size=len(cells)), "y": np.arange(len(cells)) % 2}
    return read(pyarrow.table(columns), label="y", **options)


def kind_of(dataset, name):
    if name in dataset.left_out:
        return dataset.left_out[name]
    return next(column.key for column in dataset.preprocessing.columns if column.name == name)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("12", {".": 12, ",": 12}),
        ("-0,5", {",": -0.5}),
        ("0.123", {".": 0.123}),
        ("1,234", {".": 1234, ",": 1.234}),
        ("1.234.567", {",": 1234567}),
        ("1\N{NO-BREAK SPACE}234,5 €", {",": 1234.5}),
        ("1'234.5", {".": 1234.5}),
        ("12,34,567", {".": 1234567}),
        ("-$1,200.50", {".": -1200.5}),
        ("\N{MINUS SIGN}2.5e1", {".": -25}),
        ("12.5%", {".": 0.125}),
        ("($88.50)", {".": -88.5}),
        ("88,5-", {",": -88.5}),
        ("1_000", {}),
        ("1.2.3", {}),
        ("", {}),
    ],
)
def test_numbers_as_people_write_them(text, expected):
    assert readings(text) == expected


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("PatientID", RANDOM.integers(0, 10**6, COUNT), "identifier"),
        ("n", np.arange(COUNT), "identifier"),
        ("Unnamed: 0", RANDOM.permutation(10 * COUNT)[:COUNT], "identifier"),
        ("salary", RANDOM.permutation(10**6)[:COUNT], "numbers"),
        ("acid", RANDOM.normal(size=COUNT), "numbers"),
        ("shop_id", ["a", "b", "c"] * 40, "categories"),
        ("email", [f"u{i}@example.org" for i in range(COUNT)], "identifier or name"),
        ("when", [f"2024-01-{i % 28 + 1:02}" for i in range(COUNT)], "dates"),
        ("cabin", [f"C{i}" if i % 4 == 0 else " ?" for i in range(COUNT)], "identifier or name"),
        ("rare", [f"C{i % 7}" if i % 400 == 399 else "NA" for i in range(4000)], "categories"),
        ("blank", [None] * COUNT, "empty"),
        ("tags", [[1], [2]] * 60, "values of type list"),
        ("ticked", [1.0, None, None] * 40, "categories"),
        ("height", [str(i / 7) if i % 3 else "unknown" for i in range(COUNT)], "numbers"),
        ("city", [f"c{i % 1001}" for i in range(4000)], "sparse_categories"),
    ],
)
def test_kinds_of_column(name, cells, kind):
    dataset, notices = read_column(name, cells)
    assert kind_of(dataset, name).startswith(kind)
    assert any(repr(name) in notice for notice in notices) == (name in dataset.left_out)


def test_numbers_never_become_categories_unnoticed():
    dataset, notices = read_column("children", ["0", "1", "2", "3+"] * 30)
    assert kind_of(dataset, "children") == "categories"
    assert "mixes numbers with text such as '3+'" in notices[0]
    for share in (2, 3, 50):
        cells = [str(i / 7) if (i + 1) % share else "refused" for i in range(COUNT)]
        with pytest.raises(CatfastError, match="'refused'"):
            read_column("dose", cells)
        assert kind_of(read_column("dose", cells, missing="refused")[0], "dose") == "numbers"


def test_the_user_overrules_the_kinds():
    zips = np.arange(COUNT) % 4 + 9000
    assert kind_of(read_column("zip", zips, categorical=["ZIP"])[0], "zip") == "categories"
    assert kind_of(read_column("zip", zips, ignore=[0])[0], "zip") == "on request"
    assert kind_of(read_column("day", np.arange(COUNT), numeric="day")[0], "day") == "numbers"
    many = read_column("zip", np.arange(2000), categorical=["zip"])[0]
    assert kind_of(many, "zip") == "sparse_categories"
    dataset, _ = read_column("age", [20, 30, 40, -999] * 30, missing=["-999"], test=0, validation=0)
    assert dataset.preprocessing.encoders[NumberEncoder][0].mean == 30


def test_coding_is_fitted_on_the_training_rows_alone(tmp_path):
    rows = customers()
    dataset, _ = read(write_csv(tmp_path / "a.csv", rows), label="bought")
    trained_on = dataset.parts["train"].inputs.rows
    ages = np.array([float(rows[row][2] or "nan") for row in trained_on])
    ages[np.isnan(ages)] = np.nanmedian(ages)
    np.testing.assert_allclose(
        features(dataset)[:, 0], (ages - ages.mean()) / ages.std(), atol=1e-6
    )
    north = [rows[row][4] == "north" for row in trained_on]
    column = dataset.preprocessing.feature_names().index("region = north")
    assert np.array_equal(features(dataset)[:, column], north)

    for row in (*dataset.parts["test"].inputs.rows, *dataset.parts["validation"].inputs.rows):
        rows[row][2:5] = ["999", "5.5", "west"]
    again, _ = read(write_csv(tmp_path / "a.csv", rows), label="bought")
    assert again.preprocessing == dataset.preprocessing
    assert not features(again, "test")[:, 3:].any()


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda rows: [row[::-1] for row in rows],
        lambda rows: [[name.title() for name in rows[0]], *rows[1:]],
        lambda rows: [[*row[2:], "extra"] for row in rows],
        lambda rows: rows[1:],
    ],
    ids=["order", "spelling", "other columns", "no header"],
)
def test_a_test_table_is_matched_to_the_training_table(tmp_path, rewrite):
    train = write_csv(tmp_path / "a.csv", customers())
    test = write_csv(tmp_path / "b.csv", rewrite(customers()))
    dataset, _ = read(train, test, label=5, validation=0)
    assert np.array_equal(features(dataset, "test"), features(dataset))
    assert np.array_equal(dataset.targets["test"], dataset.targets["train"])


def test_a_missing_column_is_named(tmp_path):
    test = write_csv(tmp_path / "b.csv", [row[3:] for row in customers()])
    with pytest.raises(CatfastError, match=r"b\.csv lacks columns that the model needs: 'age'"):
        read(write_csv(tmp_path / "a.csv", customers()), test, label="bought")
