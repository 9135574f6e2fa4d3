"""A table as people really save it gives the result of the clean one, or names the cause."""

import csv
import unicodedata

import numpy as np
import pytest

from catfast.data.options import ReadOptions
from catfast.data.tables.reading import read_batches
from catfast.errors import CatfastError
from tests.data.samples import as_csv, customers, features, read, write_csv

ROWS = customers()
HEADER, BODY = ROWS[0], ROWS[1:]
CLEAN = as_csv(ROWS)


def changed(column, change, rows=ROWS):
    at = HEADER.index(column)
    return [rows[0], *([*row[:at], change(row[at]), *row[at + 1 :]] for row in rows[1:])]


def with_cell(row, column, text):
    rows = [list(cells) for cells in ROWS]
    rows[row][HEADER.index(column)] = text
    return rows


def german(text):
    return f"{float(text):,.2f}".translate(str.maketrans(",.", ".,"))


@pytest.fixture(scope="module")
def assert_as_clean(tmp_path_factory):
    clean, _ = read(write_csv(tmp_path_factory.mktemp("clean") / "a.csv", ROWS), label="bought")
    assert clean.preprocessing.shape == (5,)

    def check(source, label="bought", **options):
        dataset, notices = read(source, label=label, **options)
        for part in clean.parts:
            np.testing.assert_allclose(features(dataset, part), features(clean, part), atol=1e-6)
            assert np.array_equal(dataset.targets[part], clean.targets[part])
        return notices

    return check


VARIANTS = {
    "semicolons": as_csv(ROWS, delimiter=";"),
    "tabs": as_csv(ROWS, delimiter="\t"),
    "bars": as_csv(ROWS, delimiter="|"),
    "spaces": as_csv(changed("age", lambda text: text or "?"), delimiter=" ").replace(",", ""),
    "decimal commas": as_csv(changed("income", lambda t: t.replace(".", ",")), delimiter=";"),
    "quoted decimal commas": as_csv(changed("income", lambda t: t.replace(".", ","))),
    "thousands with points": as_csv(changed("income", german), delimiter=";"),
    "currency": as_csv(changed("income", lambda text: f"${float(text):,.2f}")),
    "exponents": as_csv(changed("income", lambda text: f"{float(text):.8e}")),
    "byte-order mark": "\ufeff" + as_csv(ROWS, quoting=csv.QUOTE_ALL),
    "Windows line ends": as_csv(ROWS, lineterminator="\r\n"),
    "old Mac line ends": as_csv(ROWS, lineterminator="\r"),
    "title": "Customers, by region\n\n" + CLEAN,
    "padded title": "Customers,,,,,\n,,,,,\n" + CLEAN,
    "export details": "Exported,2024-05-01\nRows,80\n\n" + CLEAN,
    "sep line": "sep=;\n" + as_csv(ROWS, delimiter=";"),
    "group names": as_csv([["who", "who", "facts", "facts", "facts", "result"], *ROWS]),
    "units": as_csv([HEADER, ["", "", "years", "USD", "", ""], *BODY]),
    "dashes": as_csv([HEADER, ["", "", "-", "-", "", "-"], *BODY]),
    "blank rows": as_csv(ROWS[:9]) + "\n  \n,,,,,\n" + as_csv(ROWS[9:]) + ",,,,,\n\n",
    "totals": CLEAN + "Total,,3400,412345.5,,41\n",
    "question marks": as_csv(changed("age", lambda text: text or "?")),
    "spreadsheet errors": as_csv(changed("age", lambda text: text or "#DIV/0!")),
    "space for missing": as_csv(changed("age", lambda text: text or " ")),
    "separator after every row": as_csv([*row, ""] for row in ROWS),
    "separator after the header": as_csv([[*HEADER, ""], *BODY]),
    "separator after data rows": as_csv([HEADER, *([*row, ""] for row in BODY)]),
    "row names of R": as_csv([HEADER[1:], *BODY])
    .replace("\n7", "\nr7")
    .replace("\n8", "\nr8")
    .replace("\n9", "\nr9"),
    "space after separators": "".join(", ".join(f'"{c}"' for c in row) + "\n" for row in ROWS),
    "header spelling": as_csv([[f" {name.upper()} " for name in HEADER], *BODY]),
    "spelling of a value": CLEAN.replace("north", " North.", 1).replace(",yes", ",YES", 1),
    "decomposed accent": CLEAN.replace("ü", unicodedata.normalize("NFD", "ü"), 1),
    "line break in a cell": as_csv(with_cell(3, "name", "two,\nlines")),
    "constant column": as_csv([[*HEADER, "state"], *([*row, "checked"] for row in BODY)]),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_variants(tmp_path, assert_as_clean, variant):
    assert_as_clean(write_csv(tmp_path / "a [1] 'b'.CSV", VARIANTS[variant]))


@pytest.mark.parametrize("variant", ["title", "export details", "units", "totals"])
def test_rows_that_are_no_data_are_mentioned(tmp_path, assert_as_clean, variant):
    notices = assert_as_clean(write_csv(tmp_path / "a.csv", VARIANTS[variant]))
    assert any("passed over" in notice or "totals" in notice for notice in notices)


@pytest.mark.parametrize("start", ["", "\ufeff", "Customers\n"])
@pytest.mark.parametrize("label", [4, "4", -1])
def test_no_header(tmp_path, assert_as_clean, start, label):
    assert_as_clean(write_csv(tmp_path / "a.data", start + as_csv(r[1:] for r in BODY)), label)


@pytest.mark.parametrize(
    ("text", "has_header", "rows"),
    [
        ("1,2,0\n2,3,0\n3,4,1\n", False, 3),
        ("0,1,2\n0,1,2\n3,4,1\n", False, 3),
        ("x,y,z\n1,2,0\n", True, 1),
        (",,0\n2,3,0\n3,4,1\n5,4,1\n", False, 4),
        ("?,?,a\n2,3,a\n3,4,b\n5,4,b\n", False, 4),
        ("0,1,2,3,4,5\n" + "0.5,2,3,4,5,1\n" * 3, True, 3),
        ("2019,2020,2021,sold\n" + "1,2,3,0\n4,5,6,1\n" * 3, True, 6),
        ("colour,shape,edible\n" + "red,flat,y\nblue,bell,n\n" * 3, True, 6),
        ("5more,more,a\n2,4,b\n3,2,a\n" * 5, False, 15),
        ("red,flat,y\nblue,bell,n\n" * 3, False, 6),
        ('ham\t"Hello\nspam\tWin "it" now\nham\tBye\nspam\tCall\nham\tNo\n', False, 5),
    ],
)
def test_telling_a_header_from_data(tmp_path, text, has_header, rows):
    (table,) = read_batches(write_csv(tmp_path / "a.csv", text), ReadOptions())
    assert (table.has_header, len(table)) == (has_header, rows)


def test_the_user_settles_the_header(tmp_path):
    path = write_csv(tmp_path / "a.csv", "2019,2020,sold\n" + "1.5,2,no\n4,5,yes\n7,8,no\n")
    for options in (ReadOptions(header=True), ReadOptions(label="sold")):
        assert [len(table) for table in read_batches(path, options)] == [3]
    write_csv(path, "red,flat\nblue,bell\n")
    assert [len(table) for table in read_batches(path, ReadOptions(header=False))] == [2]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings(tmp_path, assert_as_clean, encoding):
    (tmp_path / "a.csv").write_bytes(CLEAN.encode(encoding))
    with pytest.raises(CatfastError, match=r"not utf-8 text.*--encoding"):
        read(tmp_path / "a.csv", label="bought")
    assert_as_clean(tmp_path / "a.csv", encoding=encoding)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (as_csv([HEADER]), "no data rows"),
        (CLEAN + "940,Cut sh", "'940,Cut sh' has 2 cells where the others have 6"),
        (CLEAN + "1,a,2,3,5,north,no\n", "has 7 cells"),
        (
            as_csv(ROWS[:70]) + '1,a,2,3,north,"no\n2,b,2,3,north,no\n',
            "quote in the row at line 71",
        ),
        (as_csv(with_cell(5, "income", "about 300")), "'income'.* data row 5 has 'about 300'"),
        (as_csv(with_cell(1, "age", "inf")), "'age'.* data row 1 has 'inf'"),
        (as_csv(changed("income", lambda t: f"{float(t):,.0f}")), "decimal mark or a thousands"),
        (as_csv(changed("income", lambda t: german(t)[:-3]), delimiter=";"), "decimal mark or a"),
        ("balance\tbought\n1.787\tno\n987\tyes\n", "'1.787' the mark could be"),
        (as_csv([[*row, row[-1]] for row in ROWS]), "several columns 'bought'"),
        (as_csv(row[:-1] for row in ROWS), "no column 'bought'.*'region'"),
        (as_csv(changed("bought", lambda _: "")), "'bought' is empty"),
    ],
    ids=lambda value: value[:20] if len(value) < 60 else "",
)
def test_messages_name_the_file_and_the_cause(tmp_path, text, cause):
    with pytest.raises(CatfastError, match=f"a.csv.*{cause}"):
        read(write_csv(tmp_path / "a.csv", text), label="bought")


@pytest.mark.parametrize(("decimal", "value"), [(".", 1234), (",", 1.234)])
def test_the_user_settles_the_decimal_mark(tmp_path, decimal, value):
    path = write_csv(tmp_path / "a.csv", "a;b\n1,234;1\n5;0\n")
    (table,) = read_batches(path, ReadOptions(decimal=decimal))
    assert table.numbers("a")[0].tolist() == [value, 5]


def test_rows_without_a_label_are_listed(tmp_path):
    dataset, notices = read(write_csv(tmp_path / "a.csv", with_cell(7, "bought", "?")), label=-1)
    assert sum(map(len, dataset.parts.values())) == 79
    assert notices[0] == f"Skipped {tmp_path}/a.csv:7: no label."


def test_a_long_file_comes_in_numbered_batches(tmp_path):
    path = write_csv(
        tmp_path / "a.csv", "a,b\n" + "".join(f"{i},{'x' * 99}\n" for i in range(30_000))
    )
    batches = list(read_batches(path, ReadOptions()))
    assert len(batches) > 2
    for batch in batches:
        assert np.array_equal(batch.numbers("a")[0] + 1, batch.rows)
    assert batches[-1].rows[-1] == 30_000


def test_too_many_columns(tmp_path):
    with pytest.raises(CatfastError, match="20,001 columns, and the limit is 20,000"):
        read(write_csv(tmp_path / "a.csv", [["1"] * 20_001] * 3), label=0)


def test_parquet_and_dataframes(tmp_path, assert_as_clean):
    pandas = pytest.importorskip("pandas")
    import pyarrow

    frame = pandas.read_csv(write_csv(tmp_path / "a.csv", ROWS))
    frame.index = frame.index[::-1] ** 2
    typed = frame.astype({"region": "category", "age": "Int16"})
    typed["bought"] = frame["bought"] == "yes"
    mixed = frame.astype(object).fillna("?")
    for source in (frame, typed, mixed, pyarrow.table(frame.reset_index(drop=True))):
        assert_as_clean(source)
    typed.to_parquet(tmp_path / "a.parquet")
    assert_as_clean(tmp_path / "a.parquet")
    (tmp_path / "a.parquet").write_bytes((tmp_path / "a.parquet").read_bytes()[:-100])
    with pytest.raises(CatfastError, match="truncated"):
        read(tmp_path / "a.parquet", label=0)


def write_workbook(path, **sheets):
    workbook = pytest.importorskip("openpyxl").Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append([float(cell) if cell[:1].isdigit() else cell or None for cell in row])
    workbook.save(path)
    return path


def test_workbooks(tmp_path, assert_as_clean):
    offset = [["", "Customers"], [], *(["", *row] for row in changed("age", lambda t: t or "n/a"))]
    notes = [["bought", "whether they did"], ["age", "in years"]]
    assert_as_clean(write_workbook(tmp_path / "a.xlsx", Notes=notes, Data=offset, Empty=[]))
    path = write_workbook(tmp_path / "b.xlsx", Old=customers(seed=1), New=ROWS)
    with pytest.raises(CatfastError, match=r"several sheets.*--sheet"):
        read(path, label="bought")
    with pytest.raises(CatfastError, match=r"no sheet 'Next'.*'Old', 'New'"):
        read(path, label="bought", sheet="Next")
    for sheet in ("new", "1", 1):
        assert_as_clean(path, sheet=sheet)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(CatfastError, match="damaged"):
        read(path, label="bought")
