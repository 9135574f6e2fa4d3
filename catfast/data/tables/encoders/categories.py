"""Columns of categories: a feature for each. One that training never saw sets none of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catfast.data.limits import MAX_CATEGORIES
from catfast.data.options import ReadOptions
from catfast.data.tables import cells, units
from catfast.data.tables.columns import FEW_VALUES, SAMPLE, RawColumn, Unusable, distinct
from catfast.data.tables.encoders.base import Encoder
from catfast.data.tables.table import Table
from catfast.data.text import Coded, tidy, value_key
from catfast.errors import CatfastError, listing
from catfast.schema import Schema

_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}\b.*")
_IDLE_DIGITS = re.compile(r"[ t]00:00:00(\.0+)?$|(?<=:\d\d)\.0+(?!\d)")


@dataclass(frozen=True)
class CategoryEncoder(Encoder):
    categories: tuple[str, ...]
    """The empty one, if training saw it, stands for a missing value."""
    respells: bool = True
    """Whether a category is also found under `_respelled`."""

    key, title, option = "categories", "category columns", "categorical"
    schema = Schema(name=str, categories=tuple[str, ...], respells=bool)

    @classmethod
    def detect(cls, column: RawColumn) -> pa.Array:
        """It comes last, so it takes every column or says why not."""
        numbers = column.numbers
        if numbers and not numbers.stray.any():  # A mark or a blank.
            marked = np.isfinite(numbers.values).astype(np.int32)
            return _dictionary(Coded(("", tidy(str(numbers.present[0]))), marked))
        _require_repeats(column)
        coded = column.table.categories(column.name, column.options.missing)
        if len(coded.values) < 2:
            raise Unusable("the same in every row")
        if numbers:
            example = listing([column.cells[int(numbers.stray.argmax())].as_py()])
            column.options.notice(
                f"Column {column.name!r} mixes numbers with text such as {example}, so it is read "
                "as categories. If that text means a missing number, add --missing TEXT."
            )
        return _dictionary(coded)

    @classmethod
    def parse(cls, table: Table, name: str, options: ReadOptions) -> pa.Array:
        if (count := pc.count_distinct(table.columns[name]).as_py()) > MAX_CATEGORIES:
            raise CatfastError(
                f"{table.source}: column {name!r} has {count:,} different values, and the limit is "
                f"{MAX_CATEGORIES:,} categories. Group them, or leave the column out."
            )
        return _dictionary(table.categories(name, options.missing))

    @classmethod
    def fit(cls, parsed: Table, name: str) -> Encoder:
        return cls(name, tuple(sorted(parsed.categories(name).values, key=value_key)))

    def feature_names(self) -> list[str]:
        return [f"{self.name} = {category or '(missing)'}" for category in self.categories]

    @classmethod
    def transform(
        cls,
        encoders: Sequence["CategoryEncoder"],
        table: Table,
        out: np.ndarray,
        options: ReadOptions,
    ) -> None:
        for column in encoders:
            coded = table.categories(column.name, options.missing)
            found = np.array(list(map(column._position, coded.values)), int)
            if table.is_new and coded.values == ("",) and column._is_rarely_blank(len(table)):
                options.notice(
                    f"Column {column.name!r} is blank in every row. In training it had "
                    f"{listing(filter(None, column.categories), 3)}."
                )
            elif unseen := [coded.values[index] for index in np.flatnonzero(found < 0)]:
                options.notice(
                    f"Column {column.name!r} has values that training never saw, and that count "
                    f"for neither class: {listing(unseen, 3)}."
                )
            positions = found[coded.codes]
            rows = np.flatnonzero(positions >= 0)
            out[rows, positions[rows]] = 1
            out = out[:, len(column.categories) :]

    def takes(self, text: str) -> bool:
        return self._position(text) >= 0

    def _is_rarely_blank(self, rows: int) -> bool:
        return "" not in self.categories or (rows >= FEW_VALUES and len(self.categories) > 2)

    def _position(self, text: str) -> int:
        key = value_key(text)
        if key not in self._positions and self.respells:
            key = _respelled(key)
        return self._positions.get(key, -1)

    @cached_property
    def _positions(self) -> dict[str, int]:
        exact = {value_key(category): index for index, category in enumerate(self.categories)}
        return {_respelled(key): index for key, index in exact.items() if self.respells} | exact


def _respelled(key: str) -> str:
    """Equal for yes, true and 1, and for a time whatever its resolution."""
    if key in cells.FLAGS:
        return f"flag {cells.FLAGS[key]}"
    return _IDLE_DIGITS.sub("", key) if ":" in key else key


def _require_repeats(column: RawColumn) -> None:
    texts, count = distinct(column.cells, column.options)
    if not count:
        raise Unusable("empty")
    sample = [text.strip() for text in texts[:SAMPLE].to_pylist()]
    if len(texts) > FEW_VALUES and 2 * sum(bool(_DATE.fullmatch(t)) for t in sample) > len(sample):
        raise Unusable("dates")
    if len(texts) > FEW_VALUES and len(units.units_of(sample)) > 1:
        raise Unusable("numbers in several units")
    all_differ = len(texts) == count >= 5
    is_prose = np.mean([text.count(" ") for text in sample]) >= 8
    if all_differ or (len(texts) > FEW_VALUES and (2 * len(texts) > count or is_prose)):
        raise Unusable("identifier or free text")
    if len(texts) > MAX_CATEGORIES:
        raise Unusable(f"more different values than the limit of {MAX_CATEGORIES:,} categories")


def _dictionary(coded: Coded) -> pa.Array:
    return pa.DictionaryArray.from_arrays(coded.codes, pa.array(coded.values, pa.string()))
