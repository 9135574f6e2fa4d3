import csv
import io
import os
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from catfast.reporting.cells import csv_cell
from tests.data.samples import customers, write_csv, write_folders

NAME = "=1+1 <script>[red]\"a\",'b' {{7*7}}\x1b[31m"


def text_of_report(path):
    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            assert tag != "script"
            assert not any(name.startswith("on") for name, _ in attributes)

        def handle_data(self, data):
            texts.append(data)

    texts = []
    Page().feed(Path(path).read_text("utf-8"))
    return "".join(texts)


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("cat", "cat"),
        ("-1", "-1"),
        ("=A1", "'=A1"),
        ("-1+A1", "'-1+A1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ('a,"b"', '"a,""b"""'),
        ("a;=A1", '"a;=A1"'),
    ],
)
def test_csv_cells(text, cell):
    assert csv_cell(text) == cell


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid such file names")
def test_file_and_class_names(command):
    root = write_folders(Path(NAME), (NAME, "other"))
    for index, path in enumerate(root.glob("*/*.png")):
        path.rename(path.with_name(f'"><img onerror=x>{index}.png'))
    (root / "other" / os.fsdecode(b"<script>\xff.png")).touch()
    result = command("train", "--data", root, "--model", "lr", "--epochs", 1, "--out", "out")
    assert "\x1b" not in result.out + result.err
    assert "<script>[red]" in result.out
    assert f"{NAME} or other?" in text_of_report("out/report.html")
    with open("out/predictions.csv", newline="", encoding="utf-8") as file:
        _, *rows = csv.reader(file)
    assert all(row[0].startswith(f"'{NAME}/") for row in rows)
    assert {row[2] for row in rows} == {f"'{NAME}", "other"}

    result = command("predict", "out/lr.safetensors", root / NAME, "--threshold", 0)
    _, *rows = csv.reader(io.StringIO(result.out))
    assert len(rows) == 12
    assert all(name.startswith(f"'{NAME}/") and label == f"'{NAME}" for name, _, label in rows)


def test_column_names_and_cells(command, tmp_path):
    rows = customers()
    rows[0][2], rows[0][5] = f"{NAME} age", f"{NAME} label"
    rows[1][1] = "=HYPERLINK(1)"
    write_csv(tmp_path / "a.csv", rows)
    command("train", "--data", "a.csv", "--label", f"{NAME} label", "--out", "out")
    assert f"{NAME} age" in text_of_report("out/report.html")
    assert "\x1b" not in command("info", "out/lr.safetensors").out
    assert (
        "\n'=HYPERLINK(1)," in command("predict", "out/lr.safetensors", "a.csv", "--id", "name").out
    )
