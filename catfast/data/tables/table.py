"""A table, or a batch of its rows, with cells as the file had them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catfast.data.limits import MAX_COLUMNS
from catfast.data.protocol import TABLE
from catfast.data.tables import cells
from catfast.data.text import Coded, clean, name_key, tidy, value_key
from catfast.errors import CatfastError, OnNotice, listing

type Column = pa.Array | pa.ChunkedArray

_LONG = 100_000
_LARGEST = 1e100  # Squares of these can still be summed.
_COMMON_BLANKS = ["", " ", "?", "NA", "N/A", "n/a", "null", "NULL", "None"]


@dataclass(frozen=True)
class Table:
    source: str
    columns: dict[str, Column]
    rows: np.ndarray
    """The number of each row among the file's data rows, counting from 1."""
    has_header: bool = True
    decimal: str | None = None
    """The decimal mark of the file, where its numbers or the user settle it."""
    is_typed: bool = False
    """Whether the source gave each column a type, so that its text is meant as text."""

    input_kind: ClassVar[str] = TABLE
    is_new: ClassVar[bool] = True
    """Whether it is other data than the table that the training rows were drawn from."""

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: np.ndarray) -> Self:
        indices = pa.array(rows)
        columns = self.each_column(lambda name: self.columns[name].take(indices))
        return replace(self, columns=columns, rows=self.rows[rows])

    def each_column[Result](self, function: Callable[[str], Result]) -> dict[str, Result]:
        """On several cores if the columns are long."""
        names = list(self.columns)
        results = map(function, names) if len(self) < _LONG else in_threads(function, names)
        return dict(zip(names, results, strict=True))

    def only(self, name: str, column: Column) -> "Table":
        """The same rows, with just this column."""
        return Table(self.source, {name: column}, self.rows, self.has_header, self.decimal)

    def slices(self, length: int) -> Iterator["Table"]:
        for start in range(0, len(self), length):
            columns = {name: column.slice(start, length) for name, column in self.columns.items()}
            yield replace(self, columns=columns, rows=self.rows[start : start + length])

    def named(self, name: str) -> str | None:
        """The column with this name, or else the only one with another spelling of it."""
        if name in self.columns:
            return name
        matches = [column for column in self.columns if name_key(column) == name_key(name)]
        return matches[0] if len(matches) == 1 else None

    def find(self, column: str | int, option: str) -> str:
        """The column that the user means by a name or a zero-based position."""
        names = list(self.columns)
        if isinstance(column, str) and (name := self.named(column)) is not None:
            return name
        if str(column).removeprefix("-").isdecimal() and -len(names) <= int(column) < len(names):
            return names[int(column)]
        if self.has_header:
            remedy = f"Give {option} one of {listing(names, 20)}."
        else:
            remedy = f"It seems to have no header: give {option} a position, or add --header."
        raise CatfastError(
            f"{self.source} has no column {column!r} among its {len(names):,}. {remedy}"
        )

    def texts(self, name: str) -> pa.Array:
        column = self._readable(name).cast(pa.large_string())
        return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column

    def _readable(self, name: str) -> Column:
        if not is_readable(column := self.columns[name]):
            raise CatfastError(
                f"{self.source}: column {name!r} holds values of type {column.type}. Convert them "
                "to numbers or text."
            )
        return column

    def spellings(self, name: str) -> tuple[list[str], np.ndarray]:
        """The column's different texts, the last one empty, and each row's index into them."""
        column = self._readable(name)
        if not pa.types.is_dictionary(column.type):
            column = column.dictionary_encode()
        if isinstance(column, pa.ChunkedArray):
            column = column.combine_chunks()
        texts = column.dictionary.cast(pa.large_string()).to_pylist()
        if pa.types.is_floating(column.dictionary.type):  # Arrow gives a long id an exponent.
            texts = [tidy(text) if text and "e+" in text else text for text in texts]
        codes = column.indices.cast(pa.int32()).fill_null(len(texts)).to_numpy()
        return [*(text or "" for text in texts), ""], codes

    def categories(self, name: str, missing: Sequence[str] = ()) -> Coded:
        """The column as categories, where the empty one stands for all that is missing."""
        texts, codes = self.spellings(name)
        blank = cells.MISSING | {value_key(text) for text in missing}
        return Coded.merging(["" if value_key(text) in blank else text for text in texts], codes)

    def numbers(self, name: str, missing: Sequence[str] = ()) -> tuple[np.ndarray, np.ndarray]:
        """The column as float64 with NaN where there is no number, and a mask of stray text."""
        values = self._plain_numbers(self.columns[name])
        if values is None:
            values = self._written_numbers(name, missing)
        for found in map(cells.readings, missing):
            values = np.where(values == found.get(self.decimal or "."), np.nan, values)
        stray = np.abs(values) > _LARGEST
        return (np.where(stray, np.nan, values) if stray.any() else values), stray

    def only_numbers(self, name: str, missing: Sequence[str]) -> np.ndarray:
        values, stray = self.numbers(name, missing)
        if stray.any():
            remedy = "Correct it, empty the cell, or declare it missing with --missing TEXT."
            raise self.stray_error(name, stray, remedy)
        return values

    def stray_error(self, name: str, stray: np.ndarray, remedy: str) -> CatfastError:
        first, count = int(stray.argmax()), int(stray.sum())
        others = f" ({count:,} such cells in all)" if count > 1 else ""
        return CatfastError(
            f"{self.source}: column {name!r} holds numbers, but data row {self.rows[first]:,} has "
            f"{listing([self.columns[name][first].as_py()])}{others}. {remedy}"
        )

    def _plain_numbers(self, column: Column) -> np.ndarray | None:
        """The quick way, for a column that Arrow can convert as a whole."""
        if pa.types.is_duration(column.type):
            column = column.cast(pa.int64())
        if self.decimal == "," and is_text(column):
            if pc.any(pc.match_substring(column, ".")).as_py():
                return None
            column = pc.replace_substring(column, ",", ".")
        values = _cast(column)
        if values is None and is_text(column):
            blank = pc.is_in(column, pa.array(_COMMON_BLANKS, column.type))
            values = _cast(pc.if_else(blank, None, column))
        return values

    def _written_numbers(self, name: str, missing: Sequence[str]) -> np.ndarray:
        """Numbers as people write them. Stray text comes back as infinity."""
        texts, codes = self.spellings(name)
        blank = {value_key(text) for text in missing}
        numbers = [cells.readings(text) for text in texts]
        mark = cells.decimal_mark(numbers) or self.decimal
        values = np.full(len(texts), np.inf)
        for index, (text, found) in enumerate(zip(texts, numbers, strict=True)):
            if mark is None and "," in text and cells.is_ambiguous(found):
                raise ambiguity_error(self.source, text)
            if found:
                values[index] = found.get(mark or ".", next(iter(found.values())))
            elif cells.is_blank(text) or value_key(text) in blank:
                values[index] = np.nan
        return values[codes]


def in_threads[Result](function: Callable[[Any], Result], items: Sequence[Any]) -> Iterator[Result]:
    """As `map`. Arrow, NumPy and SciPy release the interpreter."""
    with ThreadPoolExecutor(min(pa.cpu_count(), 8)) as pool:
        yield from (pool.map if len(items) > 1 else map)(function, items)


def _cast(column: Column) -> np.ndarray | None:
    try:
        column.slice(0, 64).cast(pa.float64(), safe=False)  # Failing on many cells is slow.
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def is_text(column: Column) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def may_hold(column: pa.Array, characters: bytes) -> bool:
    """A quick look at the bytes of a column of text."""
    held = (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    return any(character in held for character in characters)


def is_readable(column: Column) -> bool:
    """Readers leave a column that is neither numbers nor text, such as one of lists, as it is."""
    kinds = (pa.types.is_primitive, pa.types.is_dictionary)
    return is_text(column) or any(is_kind(column.type) for is_kind in kinds)


def ambiguity_error(source: str, cell: str) -> CatfastError:
    return CatfastError(
        f"{source}: in {cell!r} the mark could be a decimal mark or a thousands separator. Say "
        "which is the decimal mark, with --decimal . or --decimal ,"
    )


def column_names(header: Sequence[str], source: str, notice: OnNotice) -> list[str]:
    """A different name for each column. Those without one are named by their position."""
    require_width(len(header), source)
    names: dict[str, None] = {}
    repeated = []
    for position, cell in enumerate(header):
        name = clean(cell) or f"column {position}"
        while name in names:
            name = f"{name} (column {position})"
            repeated.append(name)
        names[name] = None
    if repeated:
        notice(f"{source} repeats column names, so these were renamed: {listing(repeated)}.")
    return list(names)


def require_width(width: int, source: str) -> None:
    if width > MAX_COLUMNS:
        raise CatfastError(
            f"{source} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Remove some."
        )


def concatenate(batches: Sequence[Table]) -> Table:
    columns = {
        name: pa.chunked_array([batch.columns[name] for batch in batches])
        for name in batches[0].columns
    }
    rows = np.concatenate([batch.rows for batch in batches])
    return replace(batches[-1], columns=columns, rows=rows)
