"""Which kind of table a file holds, by its name and its first bytes."""

import re
from pathlib import Path, PurePath

from catfast.data.examples import part_named
from catfast.errors import CatfastError

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
_DELIMITED = (".csv", ".tsv", ".tab", ".psv", ".data")
_ANY_TEXT = (".txt", ".dat")
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}

_EXPORT = "Export it as CSV or Parquet"
_SIGNATURES = (
    (rb"PK\x03\x04.*opendocument", "an OpenDocument workbook", "Give its name the ending .ods"),
    (rb"PK\x03\x04.*(xl/|\[Content_Types)", "an Excel workbook", "Give its name the ending .xlsx"),
    (rb"PK\x03\x04", "a zip archive", "Unpack it first"),
    (rb"\xd0\xcf\x11\xe0", "an old Excel workbook", "Give its name the ending .xls"),
    (rb"PAR1\x15", "a Parquet file", "Give its name the ending .parquet"),
    (rb"\x1f\x8b", "compressed with gzip", "Give its name the ending .csv.gz, or unpack it"),
    (rb"\x89HDF", "an HDF5 file", "Give its name the ending .h5"),
    (rb"\x93NUMPY", "one NumPy array", "Save inputs and labels with numpy.savez, as x and y"),
    (rb"ARROW1\0", "an Arrow or Feather file", _EXPORT),
    (rb"SQLite format 3", "an SQLite database", _EXPORT),
    (rb"\x80[\x02-\x05]", "a Python pickle, which catfast never loads", _EXPORT),
    (rb"(?i)(\s|%[^\n]*\n)*@relation\s", "an ARFF file, as Weka writes", _EXPORT),
    (rb'\s*(\[\s*)?\{\s*"[^"\n]+"\s*:(?=[^\t\n]*(\n|$))', "a JSON file", _EXPORT),
    (rb"(?i)\s*<(!doctype|html|\?xml)", "a web page or an XML file", _EXPORT),
)


def compression(path: PurePath) -> str | None:
    """Arrow's name for it, if the file is a compressed table of text."""
    is_text = PurePath(path.stem).suffix.lower() in _DELIMITED + _ANY_TEXT
    return _COMPRESSIONS.get(path.suffix.lower()) if is_text else None


def is_table(name: str) -> bool:
    """A .txt file is more often a note, unless it is named after a part."""
    path = PurePath(name)
    if path.suffix.lower() in _ANY_TEXT:
        return part_named(name) is not None
    return path.suffix.lower() in _DELIMITED + PARQUET + WORKBOOKS or bool(compression(path))


def may_be_lines(path: PurePath) -> bool:
    """Whether its name does not make it a table."""
    suffix = (PurePath(path.stem) if compression(path) else path).suffix.lower()
    return suffix not in _DELIMITED + PARQUET + WORKBOOKS


def refuse_other_formats(path: Path, start: bytes) -> None:
    """For a file that is about to be read as text with separators."""
    for signature, what, remedy in _SIGNATURES:
        if re.match(signature, start.removeprefix(b"\xef\xbb\xbf"), re.DOTALL):
            raise CatfastError(f"{path} is {what}, not a CSV file. {remedy}.")
