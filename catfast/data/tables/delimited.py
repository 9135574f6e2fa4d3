"""CSV, TSV and their relatives. Python's csv module reads the top rows, and Arrow the bulk."""

import csv
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from catfast.data.options import ReadOptions
from catfast.data.tables.layout import TOP_ROWS, Layout, filled, find_layout, to_tables
from catfast.data.tables.table import Table
from catfast.errors import CatfastError, listing

# Commas come last, because a file with decimal commas splits evenly at those as well.
_SEPARATORS = "\t;|,"
_TOP_CHARACTERS = 1 << 20


@dataclass(frozen=True)
class _Dialect:
    separator: str
    quoted: bool = True
    padded: bool = False
    """Whether spaces follow the separator."""

    def reader(self, lines: Any, strict: bool = False) -> Any:
        return csv.reader(
            lines,
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=self.padded,
            strict=strict,
        )


def read_delimited(path: Path, options: ReadOptions) -> Iterator[Table]:
    encoding = options.encoding or "utf-8"
    try:
        yield from _read(path, encoding, options)
    except (UnicodeError, pa.ArrowInvalid, csv.Error) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise _encoding_error(path, encoding) from None
        raise CatfastError(f"Cannot read {path} as a table: {error}. Check its quotes.") from None


def _read(path: Path, encoding: str, options: ReadOptions) -> Iterator[Table]:
    try:
        file = path.open(encoding=encoding, newline="")
    except LookupError:
        raise CatfastError(
            f"--encoding {encoding!r} is not known. Use a name such as cp1252 or utf-16."
        ) from None
    with file:
        lines = [*islice(file, 10), *file.readlines(_TOP_CHARACTERS)[: 5 * TOP_ROWS]]
    if lines and "\0" in lines[0][:2]:
        raise _encoding_error(path, encoding)
    lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
    dialect = _find_dialect(lines)
    reader = dialect.reader(lines)
    top, line_counts = [], [0]
    for row in islice(reader, TOP_ROWS):
        top.append(row[:-1] if dialect.separator == " " and row[-1:] == [""] else row)
        line_counts.append(reader.line_num)
    layout = find_layout(top, str(path), options, dialect.separator)
    # Arrow cannot skip the spaces before a quote.
    read = _padded_batches if dialect.padded else _batches
    batches = read(path, encoding, dialect, layout, line_counts[layout.start])
    yield from to_tables(
        _checking_quotes(batches, path, encoding, dialect), layout, str(path), options
    )


def _find_dialect(lines: list[str]) -> _Dialect:
    lines = [line for line in lines[:TOP_ROWS] if line.strip()]

    def evenness(separator: str, fewest: int = 2) -> float:
        """The share of rows that have the commonest number of cells."""
        rows = _Dialect(separator, padded=True).reader(line.rstrip(" \r\n") for line in lines)
        try:
            widths = Counter(map(len, rows))
        except csv.Error:
            return 0
        return (
            max((n for width, n in widths.items() if width >= fewest), default=0) / widths.total()
        )

    if not lines:
        return _Dialect(",")
    scores = {separator: evenness(separator) for separator in _SEPARATORS}
    separator = max(scores, key=scores.__getitem__)
    if scores[separator] < 0.5 and evenness(" ", 3) > 0.9:
        return _Dialect(" ", padded=True)
    dialect = _Dialect(separator)
    if separator == "\t" and _quote_problem(lines, dialect):
        # Many programs write TSV without quoting, so that a quote is part of the text.
        unquoted = replace(dialect, quoted=False)
        if len({len(row) for row in unquoted.reader(lines)}) == 1:
            return unquoted
    # Only before a quote does the space matter, but it slows the reading of numbers anywhere.
    spaced = [line.count(separator + " ") >= line.count(separator) - 1 > 0 for line in lines]
    before_quote = any(separator + ' "' in line for line in lines)
    return replace(dialect, padded=before_quote or 2 * sum(spaced) > len(lines))


def _batches(
    path: Path, encoding: str, dialect: _Dialect, layout: Layout, skip: int
) -> Iterator[list[pa.Array]]:
    uneven = []

    def on_uneven_row(row: Any) -> str:
        if not row.text.replace(dialect.separator, "").strip(" \t\x1a"):
            return "skip"
        uneven.append(_uneven_error(path, row.text, row.actual_columns, layout))
        return "error"

    names = [str(column) for column in range(layout.width)]
    block_size = min(max(4096 * layout.width, 1 << 20), 16 << 20)
    try:
        with pa.OSFile(bytes(path)) as file:
            for batch in pyarrow.csv.open_csv(
                file,
                pyarrow.csv.ReadOptions(
                    skip_rows=skip, column_names=names, encoding=encoding, block_size=block_size
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=dialect.separator,
                    quote_char='"' if dialect.quoted else False,
                    newlines_in_values=True,
                    invalid_row_handler=on_uneven_row,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            ):
                yield batch.columns
    except pa.ArrowInvalid:
        if uneven:
            raise uneven[0] from None
        raise


def _padded_batches(
    path: Path, encoding: str, dialect: _Dialect, layout: Layout, skip: int
) -> Iterator[list[pa.Array]]:
    with path.open(encoding=encoding, newline="") as file:
        lines = (line.removeprefix("\ufeff") for line in islice(file, skip, None))
        reader = filter(filled, dialect.reader(lines))
        while rows := list(islice(reader, max(200_000 // layout.width, 100))):
            for row in rows:
                if len(row) < layout.width or filled(row[layout.width :]):
                    raise _uneven_error(path, dialect.separator.join(row), len(row), layout)
            columns = zip(*rows, strict=False)
            yield [pa.array([cell or None for cell in column], pa.string()) for column in columns]


def _checking_quotes(
    batches: Iterator[list[pa.Array]], path: Path, encoding: str, dialect: _Dialect
) -> Iterator[list[pa.Array]]:
    """An unclosed quote swallows the rows after it, and shows as a cell of many lines."""
    checked = False
    for batch in batches:
        if not checked and any(map(_has_line_break, batch)):
            checked = True
            with path.open(encoding=encoding, newline="") as file:
                if line := _quote_problem(file, dialect):
                    raise CatfastError(
                        f"{path}: a quote in the row at line {line:,} is not closed where its cell "
                        'ends. Close it, or write a quote within a quoted cell as "".'
                    )
        yield batch


def _has_line_break(column: pa.Array) -> bool:
    characters = np.frombuffer(column.buffers()[2] or b"", np.uint8)
    return characters.min(initial=255) <= 13 and bool(np.isin(characters, (10, 13)).any())


def _quote_problem(lines: Any, dialect: _Dialect) -> int | None:
    """The line at which the first badly quoted row starts."""
    reader = dialect.reader(lines, strict=True)
    line = 0
    try:
        for _ in reader:
            line = reader.line_num
    except csv.Error:
        return line + 1
    return None


def _uneven_error(path: Path, text: str, count: int, layout: Layout) -> CatfastError:
    return CatfastError(
        f"{path}: the row {listing([text])} has {count:,} cell{'s' * (count != 1)} where the "
        f"others have {layout.width:,}. Complete or remove it, and check its quotes."
    )


def _encoding_error(path: Path, encoding: str) -> CatfastError:
    return CatfastError(
        f"{path} is not {encoding} text. Name its encoding, such as --encoding cp1252 or "
        "--encoding utf-16, or save it as UTF-8."
    )
