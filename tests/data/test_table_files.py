"""A table as people really save it gives the result of the clean one, or names the cause."""

import bz2
import csv
import gzip
import io
import unicodedata

import numpy as np
import pyarrow.csv
import pyarrow.parquet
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
    assert clean.preprocessing.shape == (6,)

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
    "lists in cells": as_csv(
        changed("customer_id", lambda t: f"['{t}', 'b', 'c']"), delimiter="\t"
    ),
    "single quotes": as_csv(ROWS, quotechar="'", quoting=csv.QUOTE_ALL),
    "JSON with semicolons": as_csv(
        changed("customer_id", lambda t: f'{{"a": "{t}; b",\n"c": "d; e"}}')
    ),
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
        ('1,"{""a"": ""b;c""}",0\n' * 6, False, 6),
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


def test_polars(tmp_path, assert_as_clean):
    polars = pytest.importorskip("polars")
    frame = polars.read_csv(write_csv(tmp_path / "a.csv", ROWS))
    assert_as_clean(frame)
    frame.write_parquet(tmp_path / "a.parquet")
    assert_as_clean(tmp_path / "a.parquet")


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


def test_a_hidden_sheet_is_read_only_on_request(tmp_path, assert_as_clean):
    path = write_workbook(tmp_path / "a.xlsx", Old=customers(500, seed=1), New=ROWS)
    workbook = pytest.importorskip("openpyxl").load_workbook(path)
    workbook["Old"].sheet_state = "hidden"
    workbook.active = 1
    workbook.save(path)
    assert_as_clean(path)
    assert read(path, label="bought", sheet="Old")[0].count("test") == 100


def test_a_long_id_in_a_sheet_keeps_its_digits(tmp_path):
    rows = [["id", "x"], ["10000000123", "1"], ["123456789012345", "2"]]
    (table,) = read_batches(write_workbook(tmp_path / "a.xlsx", Data=rows), ReadOptions())
    assert table.spellings("id")[0] == ["10000000123", "123456789012345", ""]


@pytest.mark.parametrize(("suffix", "module"), [("csv.gz", gzip), ("tsv.bz2", bz2)])
def test_compressed_files(tmp_path, assert_as_clean, suffix, module):
    path = tmp_path / f"a.{suffix}"
    path.write_bytes(module.compress(VARIANTS["byte-order mark"].encode()))
    assert_as_clean(path)
    assert_as_clean(tmp_path)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(CatfastError, match="Truncated"):
        read(path, label="bought")


@pytest.mark.parametrize(("row", "length"), [(1, 140_000), (70, 3_000_000)])
@pytest.mark.parametrize("piece", ["word ", "line\n"])
def test_long_cells(tmp_path, assert_as_clean, row, length, piece):
    assert_as_clean(write_csv(tmp_path / "a.csv", with_cell(row, "name", piece * (length // 5))))


def test_a_long_cell_late_in_a_long_file_loses_no_row(tmp_path):
    lines = [f"{i},{'x' * (3_000_000 if i == 25_000 else 99)}\n,\n\n" for i in range(30_000)]
    path = write_csv(tmp_path / "a.csv", "a,b\n" + "".join(lines))
    numbers = [batch.numbers("a")[0] for batch in read_batches(path, ReadOptions())]
    assert np.array_equal(np.concatenate(numbers), np.arange(30_000))


def test_a_cell_past_the_limit(tmp_path):
    with pytest.raises(CatfastError, match="longer than the limit of 20,000,000 characters"):
        read(write_csv(tmp_path / "a.csv", CLEAN + f"1,{'x' * 20_000_001},2,3,a,no\n"), label=-1)


@pytest.mark.parametrize(
    ("content", "what"),
    [
        (b"% Homes\n@RELATION homes\n@attribute a numeric\n@data\n1\n", "ARFF"),
        (b'{"a": 1, "b": 2}\n{"a": 2, "b": 3}\n', "JSON"),
        (gzip.compress(CLEAN.encode()), "gzip"),
        (None, "Excel workbook.*xlsx"),
    ],
    ids=["arff", "json", "gzip", "xlsx"],
)
def test_a_file_of_another_format_is_named_as_such(tmp_path, content, what):
    path = write_workbook(tmp_path / "a.csv", Data=ROWS)
    path.write_bytes(content or path.read_bytes())
    with pytest.raises(CatfastError, match=f"a.csv is .*{what}"):
        read(path, label=0)


@pytest.mark.parametrize(("separator", "rows"), [(";", 300), ("\t", 200_000)])
def test_a_doubtful_number_below_the_top_rows(tmp_path, separator, rows):
    text = ("a;b\n" + "987;1\n" * rows + "1.234;0\n").replace(";", separator)
    with pytest.raises(CatfastError, match=r"'1\.234' the mark could be"):
        read(write_csv(tmp_path / "a.csv", text), label="b")
    path = write_csv(tmp_path / "a.csv", text + f"5{separator}0,5\n")
    *_, last = read_batches(path, ReadOptions())
    assert last.numbers("a")[0][-2] == 1234


@pytest.mark.parametrize(
    ("last", "rows"),
    [("120,average", 3), ("70,total", 3), ("65,Average", 2), ("130,Total:", 2), ("Total,", 2)],
)
def test_the_last_row_is_totals_only_if_it_cannot_be_data(tmp_path, last, rows):
    path = write_csv(tmp_path / "a.csv", f"size,quality\n50,poor\n80,good\n{last}\n")
    assert len(next(read_batches(path, ReadOptions(notice=lambda _: None)))) == rows


def test_a_category_of_the_model_is_never_totals(tmp_path):
    train = [
        ["size", "quality", "y"],
        *([i, ["good", "average"][i % 2], i % 3 // 2] for i in range(9)),
    ]
    fitted = read(write_csv(tmp_path / "a.csv", train), label="y")[0].preprocessing
    path = write_csv(tmp_path / "b.csv", "size,quality\n2,good\n4,good\n3,average\n")
    assert len(next(fitted.stream(path, ReadOptions()))) == 3


def test_a_folder_of_parts_and_a_test_file_without_labels(tmp_path):
    pyarrow.parquet.write_table(
        pyarrow.csv.read_csv(io.BytesIO(CLEAN.encode())), tmp_path / "train.pq"
    )
    test = write_csv(tmp_path / "test.txt", ROWS[:8])
    assert read(tmp_path, label="bought")[0].count("test") == 7
    for rows in ([row[:-1] for row in ROWS[:8]], changed("bought", lambda _: "", ROWS[:8])):
        write_csv(test, rows)
        dataset, notices = read(tmp_path, label="bought")
        assert dataset.count("test") == 16
        assert f"catfast predict MODEL {test}" in notices[-1]
        with pytest.raises(CatfastError, match="catfast predict"):
            read(tmp_path / "train.pq", test, label="bought")
