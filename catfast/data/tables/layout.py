"""Finding the header and the first data row among the top rows of a CSV file or a sheet."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median_low

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catfast.data.options import ReadOptions
from catfast.data.protocol import TABLE
from catfast.data.tables import cells
from catfast.data.tables.decimals import DecimalMark
from catfast.data.tables.table import (
    Table,
    column_names,
    is_text,
    require_width,
)
from catfast.data.tables.totals import ends_with_totals
from catfast.data.text import name_key, value_key
from catfast.errors import CatfastError, listing

Row = Sequence[str]

TOP_ROWS = 200
"""How many rows are looked at."""
_MOST_ROWS_ABOVE = 40
_SAMPLE_COLUMNS = 40


@dataclass(frozen=True)
class Layout:
    width: int
    """The number of cells in a data row."""
    start: int
    """The index of the first data row."""
    header: Row | None
    used: tuple[int, ...]
    """The positions of the columns, without the empty margins."""
    separator: str
    """Empty for a sheet."""
    decimal: str | None
    passed_over: tuple[str, ...]
    """The text of the rows above the data that are not the header."""


def find_layout(top: Sequence[Row], source: str, options: ReadOptions, separator: str) -> Layout:
    indices = [index for index, row in enumerate(top) if filled(row)]
    if not indices:
        raise CatfastError(f"{source} is empty. Export the table again.")
    rows = [top[index] for index in indices]
    body = rows[min(len(rows) // 2, _MOST_ROWS_ABOVE) :]
    width = max(Counter(map(len, body)).items(), key=lambda item: (item[1], item[0]))[0]
    require_width(width, source)
    profile = _Profile([row for row in body if len(row) == width], options)
    header_at, start = _find_header(rows, profile, options)
    if start == len(rows):
        raise CatfastError(f"{source} has a header but no data rows. Export the table again.")
    data = [row for row in rows[start:] if len(row) == width]
    empty = {column for column in range(width) if not any(row[column].strip() for row in data)}
    if header_at is None:
        header = None
        margins = empty if not separator else empty & {width - 1}
    else:
        header = _fit_header(rows[header_at], width, width - 1 in empty, source)
        margins = {column for column in empty if not header[column].strip()}
    numbers = {row[column] for row in data for column in profile.numeric}
    return Layout(
        width,
        indices[start],
        header,
        tuple(column for column in range(width) if column not in margins),
        separator,
        options.decimal or cells.decimal_mark(map(cells.readings, numbers)),
        tuple(" ".join(filled(rows[index])) for index in range(start) if index != header_at),
    )


def filled(row: Row) -> list[str]:
    return [cell for cell in row if cell.strip()]


def known_names(options: ReadOptions) -> set[str]:
    """What the header is expected to hold. A number among them may be a position."""
    expected = fitted.source_columns if (fitted := options.fitted_to(TABLE)) else ()
    names = map(name_key, (*expected, str(options.label or "")))
    return {name for name in names if name and not cells.readings(name)}


class _Profile:
    """What the data rows look like."""

    def __init__(self, body: Sequence[Row], options: ReadOptions) -> None:
        self.width = width = len(body[0])
        self.known = known_names(options)
        self.usual_fill = median_low(len(filled(row)) for row in body)
        half = _SAMPLE_COLUMNS // 2
        self.sample = sorted({*range(min(half, width)), *range(max(width - half, 0), width)})
        self.numeric = []
        for column in self.sample:
            texts = [row[column] for row in body[-30:] if not cells.is_blank(row[column])]
            if texts and 2 * sum(bool(cells.readings(text)) for text in texts) >= len(texts):
                self.numeric.append(column)

    def is_sparse(self, row: Row) -> bool:
        """Like a title or a line of export details."""
        count = len(filled(row))
        too_short = len(row) < self.width - 1 or (len(row) < self.width and count == 1)
        return too_short or 2 * count <= self.usual_fill

    def numbers_and_texts(self, row: Row) -> tuple[int, int]:
        """How many of each the row has in the columns of numbers."""
        present = [row[i] for i in self.numeric if i < len(row) and not cells.is_blank(row[i])]
        numbers = sum(bool(cells.readings(cell)) for cell in present)
        return numbers, len(present) - numbers

    def is_annotation(self, row: Row) -> bool:
        """Like a row of units: words or dashes, and no number, where the data has numbers."""
        numbers, texts = self.numbers_and_texts(row)
        only_dashes = set("".join(row)) <= set("- ") and len(self.numeric) > 1
        return numbers == 0 and (texts > 0 or only_dashes)

    def known_in(self, row: Row) -> int:
        return len(self.known.intersection(map(name_key, row)))

    def is_names(self, row: Row, below: Sequence[Row]) -> bool:
        numbers, texts = self.numbers_and_texts(row)
        below = [other for other in below if len(other) == self.width]
        # A code such as 5more stands among the numbers of other rows too.
        if texts > numbers and not any(
            sum(other[column] == row[column] for other in below) > 2
            for column in self.numeric
            if column < len(row)
            and not cells.is_blank(row[column])
            and not cells.readings(row[column])
        ):
            return True
        # Whether the row's cell occurs again, for each column in which values repeat.
        recurs = []
        for column in self.sample if len(row) == self.width else ():
            values = {value_key(other[column]) for other in below}
            again = value_key(row[column]) in values
            if name_key(row[column]) in self.known and not again:
                return True
            if len(values) <= max(2, len(below) // 4) and len(values) < len(below):
                recurs.append(again)
        # pandas numbers the columns that have no name.
        run = [str(position) for position in range(max(len(row) - 1, 3))]
        if list(row[: len(run)]) == run and (len(run) > 4 or (recurs and not recurs[-1])):
            return True
        # It also numbers the rows, as R does, under an empty name.
        is_numbered = len({other[0] for other in below if other[0].isdecimal()}) == len(below) > 1
        if is_numbered and not row[0] and not numbers and not any(recurs):
            return True
        if not self.numeric:
            return not any(recurs) and (bool(recurs) or len(set(row)) == len(row))
        has_words = any(not cells.is_blank(cell) and not cells.readings(cell) for cell in row)
        return has_words and bool(recurs) and not any(recurs) and (texts > 0 or len(recurs) > 1)


def _find_header(
    rows: Sequence[Row], profile: _Profile, options: ReadOptions
) -> tuple[int | None, int]:
    """The index of the header, if there is one, and of the first data row."""
    full = (i for i, row in enumerate(rows[:_MOST_ROWS_ABOVE]) if not profile.is_sparse(row))
    first = next(full, 0)
    if options.header is False or not (
        options.header or profile.is_names(rows[first], rows[first + 1 :])
    ):
        # A data row may be sparse too, but it is as wide as the others and more than a title.
        while first and len(rows[first - 1]) == profile.width:
            if (
                len(filled(rows[first - 1])) == 1
                and not profile.numbers_and_texts(rows[first - 1])[0]
            ):
                break
            first -= 1
        return None, first
    start = first + 1
    while start < min(len(rows), _MOST_ROWS_ABOVE) and (
        profile.is_annotation(rows[start])
        or profile.known_in(rows[start]) > profile.known_in(rows[first])
    ):
        # With one column of numbers, a single mistyped cell would look like a row of units.
        if len(profile.numeric) < 2 and not profile.known_in(rows[start]):
            break
        start += 1
    # Group names above the header, and units below it, repeat themselves or leave gaps.
    header = max(
        range(first, start), key=lambda i: (profile.known_in(rows[i]), len(set(filled(rows[i]))))
    )
    return header, start


def _fit_header(header: Row, width: int, last_is_empty: bool, source: str) -> Row:
    if len(header) == width - 1:
        # Either the rows end with a separator, or they begin with R's row names.
        return [*header, ""] if last_is_empty else ["", *header]
    if len(header) < width or filled(header[width:]):
        raise CatfastError(
            f"{source}: the header has {len(header):,} cells but the rows have {width:,}. "
            "Give each column one name."
        )
    return header[:width]


def to_tables(
    batches: Iterable[Sequence[pa.Array]], layout: Layout, source: str, options: ReadOptions
) -> Iterator[Table]:
    """Name the columns and number the rows, without blank rows or a final row of totals."""
    if layout.passed_over:
        options.notice(f"{source}: passed over rows above the data: {listing(layout.passed_over)}.")
    header = [layout.header[column] if layout.header else "" for column in layout.used]
    names = column_names(header, source, options.notice)
    count = 0
    waiting = None
    decimal = DecimalMark(layout.decimal, layout.separator, source, options)
    for batch in batches:
        columns = _without_blank_rows([batch[column] for column in layout.used])
        if not (length := len(columns[0])):
            continue
        if waiting is not None:
            yield waiting
        rows = np.arange(count + 1, count + length + 1)
        count += length
        named = dict(zip(names, columns, strict=True))
        waiting = Table(source, named, rows, layout.header is not None, decimal.after(named))
    if waiting is not None and ends_with_totals(waiting, options):
        options.notice(f"{source}: left out the last row, which holds totals.")
        waiting = waiting.take(np.arange(len(waiting) - 1))
    if waiting is not None:
        yield waiting


def _without_blank_rows(columns: list[pa.Array]) -> list[pa.Array]:
    blank = None
    for column in columns:
        here = column.is_null()
        if is_text(column):
            here = pc.or_kleene(here, pc.utf8_is_space(column))
        blank = here if blank is None else pc.and_(blank, here)
        if not blank.true_count:
            return columns
    return [column.filter(pc.invert(blank)) for column in columns]
