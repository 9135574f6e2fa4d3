"""CSV, TSV and their relatives. Python's csv module reads the top rows, and Arrow the bulk."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from catfast.data.limits import MAX_CELL_CHARACTERS
from catfast.data.options import ReadOptions
from catfast.data.protocol import TABLE
from catfast.data.tables.formats import compression, refuse_other_formats
from catfast.data.tables.layout import TOP_ROWS, Layout, filled, find_layout, to_tables
from catfast.data.tables.table import Table, may_hold
from catfast.data.text import name_key
from catfast.errors import CatfastError, listing

# Commas come last, because a file with decimal commas splits evenly at those as well.
_SEPARATORS = "\t;|,"
_TOP_CHARACTERS = 1 << 20
_CHARACTERS_A_BATCH = 1 << 22
_QUOTED_CELL = {
    quote: re.compile(
        rf"(^|[{_SEPARATORS}\r\n]) ?{quote}[^{quote}]*(?:{quote * 2}[^{quote}]*)*{quote}"
        rf"(?=[{_SEPARATORS}\r\n]|$)"
    )
    for quote in "\"'"
}


class _LongCellError(Exception):
    pass


@dataclass(frozen=True)
class _Dialect:
    separator: str
    quote: str | None = '"'
    padded: bool = False
    """Whether spaces follow the separator."""

    def rows(self, lines: Iterable[str], strict: bool = False) -> Iterator[tuple[list[str], int]]:
        """Each row, with the number of lines read so far."""
        characters = 0

        def counted() -> Iterator[str]:
            nonlocal characters
            for line in lines:
                characters += len(line)
                yield line

        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
        reader = csv.reader(
            counted(),
            delimiter=self.separator,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=self.padded,
            strict=strict,
        )
        try:
            for row in reader:
                characters = 0
                yield row, reader.line_num
        except csv.Error:
            if characters > MAX_CELL_CHARACTERS:
                raise _LongCellError from None
            raise


def read_delimited(path: Path, options: ReadOptions, as_lines: bool) -> Iterator[Table]:
    encoding = options.encoding or "utf-8"
    try:
        "".encode(encoding)
    except LookupError:
        raise CatfastError(
            f"--encoding {encoding!r} is not known. Use a name such as cp1252 or utf-16."
        ) from None
    try:
        yield from _read(path, encoding, options, as_lines)
    except UnicodeError:
        raise _encoding_error(path, encoding) from None
    except _LongCellError:
        raise CatfastError(
            f"{path} has a cell that is longer than the limit of {MAX_CELL_CHARACTERS:,} "
            "characters. Shorten it or, if a quote that is never closed makes it so, close that."
        ) from None
    except csv.Error as error:
        raise CatfastError(f"Cannot read {path} as a table: {error}. Check its quotes.") from None


def _open_bytes(path: Path) -> pa.NativeFile:
    return pa.input_stream(pa.OSFile(bytes(path)), compression(path))


@contextmanager
def _open(path: Path, encoding: str) -> Iterator[Iterator[str]]:
    with io.TextIOWrapper(_open_bytes(path), encoding, newline="") as file:
        yield chain([file.readline().removeprefix("\N{BYTE ORDER MARK}")], file)


def _read(path: Path, encoding: str, options: ReadOptions, as_lines: bool) -> Iterator[Table]:
    with _open_bytes(path) as stream:
        refuse_other_formats(path, stream.read(1 << 16))
    lines, characters = [], 0
    with _open(path, encoding) as file:
        for line in islice(file, 5 * TOP_ROWS):
            lines.append(line)
            if (characters := characters + len(line)) > _TOP_CHARACTERS and len(lines) > 10:
                break
    if "\0" in lines[0][:2]:  # UTF-16 of Latin letters is valid UTF-8.
        raise _encoding_error(path, encoding)
    fitted = options.fitted_to(TABLE)
    dialect = _find_dialect(lines, not fitted or fitted.single_quotes)
    if as_lines and not (options.header or _is_like_training(lines, dialect, fitted)):
        with _open(path, encoding) as file:
            yield from _lines(file, str(path), fitted.only_text, options)
        return
    top, line_counts = [], [0]
    with _open(path, encoding) as file:  # Not from `lines`, which may end within a cell.
        for row, count in islice(dialect.rows(file), TOP_ROWS):
            top.append(row[:-1] if dialect.separator == " " and row[-1:] == [""] else row)
            line_counts.append(count)
            if count >= len(lines) and len(top) > 10:
                break
    layout = find_layout(top, str(path), options, dialect.separator)
    batches = _batches(path, encoding, dialect, layout, line_counts[layout.start])
    yield from to_tables(
        _checking_quotes(batches, path, encoding, dialect), layout, str(path), options
    )


def _is_like_training(lines: list[str], dialect: _Dialect, fitted: Any) -> bool:
    """Whether the top lines are rows of a table with the model's column of text."""
    rows = [row for row, _ in dialect.rows(lines[:10]) if filled(row)]
    if not rows or len(rows[0]) < 2 or len({len(row) for row in rows[:-1] or rows}) > 1:
        return False
    is_as_wide = dialect.separator == "\t" and len(rows[0]) == len(fitted.source_columns)
    return is_as_wide or name_key(fitted.only_text) in map(name_key, rows[0])


def _lines(file: Iterator[str], source: str, name: str, options: ReadOptions) -> Iterator[Table]:
    """A row for each line that is not blank, with the line's number."""
    numbers: list[int] = []
    texts: list[str] = []
    characters = 0
    for number, line in enumerate(chain(file, [""]), 1):
        if number == 1 and line.strip() == name and options.header is None:
            options.notice(f"{source}: took the first line, {name!r}, for a header.")
        elif text := line.strip():
            numbers.append(number)
            texts.append(text)
            characters += len(text)
        if texts and (characters > _CHARACTERS_A_BATCH or not line):
            yield Table(source, {name: pa.array(texts, pa.large_string())}, np.array(numbers))
            numbers, texts, characters = [], [], 0


def _find_dialect(lines: list[str], single_quotes: bool) -> _Dialect:
    """csv.Sniffer is misled by a title, by lists in cells, and by one short row among few."""
    lines = [line for line in lines[:TOP_ROWS] if line.strip()]
    if not lines:
        return _Dialect(",")
    text = "".join(lines)
    # What a quoted cell holds says nothing about the file.
    bare, quote = _QUOTED_CELL['"'].sub(r'\1""', text), '"'
    if single_quotes and '""' not in bare:
        emptied, count = _QUOTED_CELL["'"].subn(r'\1""', text)
        if 2 * count >= len(lines) and not re.search(rf"(?m)(^|[{_SEPARATORS}]) ?'", emptied):
            bare, quote = emptied, "'"
    bare_lines = [line.rstrip(" ") for line in re.split(r"[\r\n]+", bare) if line.strip()]

    def evenness(separator: str, fewest: int = 2) -> float:
        """The share of rows that have the commonest number of cells."""
        widths = Counter(len(row) for row, _ in _Dialect(separator, padded=True).rows(bare_lines))
        return (
            max((n for width, n in widths.items() if width >= fewest), default=0) / widths.total()
        )

    scores = {separator: evenness(separator) for separator in _SEPARATORS}
    separator = max(scores, key=scores.__getitem__)
    if scores[separator] < 0.5 and evenness(" ", 3) > 0.9:
        return _Dialect(" ", padded=True)
    dialect = _Dialect(separator, quote)
    if separator == "\t" and _quote_problem(lines, dialect):
        # Many programs write TSV without quoting, so that a quote is part of the text.
        unquoted = replace(dialect, quote=None)
        if len({len(row) for row, _ in unquoted.rows(lines)}) == 1:
            return unquoted
    # Only before a quote does the space matter, but it slows the reading of numbers anywhere.
    spaced = [line.count(separator + " ") >= line.count(separator) - 1 > 0 for line in lines]
    before_quote = f"{separator} {quote}" in text
    return replace(dialect, padded=before_quote or 2 * sum(spaced) > len(lines))


def _batches(
    path: Path, encoding: str, dialect: _Dialect, layout: Layout, skip: int
) -> Iterator[list[pa.Array]]:
    """Arrow cannot skip the spaces before a quote, or read a row longer than its block.

    Wherever it stops, Python's slower reader goes on, or names the cause.
    """
    done = 0
    if not dialect.padded:
        with suppress(pa.ArrowInvalid):
            for batch in _arrow_batches(path, encoding, dialect, layout, skip):
                done += len(batch[0])
                yield batch
            return
    with _open(path, encoding) as file:
        remaining = islice(_even_rows(islice(file, skip, None), path, dialect, layout), done, None)
        while rows := list(islice(remaining, max(200_000 // layout.width, 100))):
            columns = zip(*rows, strict=False)
            yield [pa.array([cell or None for cell in column], pa.string()) for column in columns]


def _even_rows(
    lines: Iterable[str], path: Path, dialect: _Dialect, layout: Layout
) -> Iterator[list[str]]:
    for row, _ in dialect.rows(lines):
        is_padding = dialect.padded and len(row) > layout.width and not filled(row[layout.width :])
        if len(row) == layout.width or is_padding:
            yield row
        elif not _is_blank(text := dialect.separator.join(row), dialect):
            raise CatfastError(
                f"{path}: the row {listing([text])} has {len(row):,} cell{'s' * (len(row) != 1)} "
                f"where the others have {layout.width:,}. Complete or remove it, and check its "
                "quotes."
            )


def _is_blank(row: str, dialect: _Dialect) -> bool:
    return not row.replace(dialect.separator, "").strip(" \t\x1a")


def _arrow_batches(
    path: Path, encoding: str, dialect: _Dialect, layout: Layout, skip: int
) -> Iterator[list[pa.Array]]:
    def on_uneven_row(row: Any) -> str:
        return "skip" if _is_blank(row.text, dialect) else "error"

    names = [str(column) for column in range(layout.width)]
    block_size = min(max(4096 * layout.width, 1 << 20), 16 << 20)
    with _open_bytes(path) as file:
        for batch in pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(
                skip_rows=skip, column_names=names, encoding=encoding, block_size=block_size
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char=dialect.quote or False,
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


def _checking_quotes(
    batches: Iterator[list[pa.Array]], path: Path, encoding: str, dialect: _Dialect
) -> Iterator[list[pa.Array]]:
    """An unclosed quote swallows the rows after it, and shows as a cell of many lines."""
    checked = False
    for batch in batches:
        if not checked and any(may_hold(column, b"\r\n") for column in batch):
            checked = True
            with _open(path, encoding) as file:
                if line := _quote_problem(file, dialect):
                    raise CatfastError(
                        f"{path}: a quote in the row at line {line:,} is not closed where its cell "
                        'ends. Close it, or write a quote within a quoted cell as "".'
                    )
        yield batch


def _quote_problem(lines: Iterable[str], dialect: _Dialect) -> int | None:
    """The line at which the first badly quoted row starts."""
    line = 0
    try:
        for _, count in dialect.rows(lines, strict=True):
            line = count
    except csv.Error:
        return line + 1
    return None


def _encoding_error(path: Path, encoding: str) -> CatfastError:
    return CatfastError(
        f"{path} is not {encoding} text. Name its encoding, such as --encoding cp1252 or "
        "--encoding utf-16, or save it as UTF-8."
    )
