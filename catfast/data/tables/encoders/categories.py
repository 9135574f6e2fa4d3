"""Columns of categories: a feature for each. One that training never saw sets none of them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from catfast.data.options import ReadOptions
from catfast.data.protocol import Role
from catfast.data.sparse import csr
from catfast.data.tables import cells, units
from catfast.data.tables.columns import FEW_VALUES, RawColumn, Unusable
from catfast.data.tables.encoders.base import DenseEncoder, Encoder, SparseEncoder, weight_for
from catfast.data.tables.table import Table
from catfast.data.text import Coded, tidy, value_key
from catfast.errors import listing
from catfast.schema import Schema

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MOST_DENSE = 100
_MOST_PHRASES = 1000
"""More different texts of several words are better known by their words."""
_IDLE_DIGITS = re.compile(r"[ t]00:00:00(\.0+)?$|(?<=:\d\d)\.0+(?!\d)")


@dataclass(frozen=True)
class _Categories(Encoder):
    categories: tuple[str, ...]
    """The empty one, if training saw it, stands for a missing value."""
    respells: bool
    """Whether a category is also found under `_respelled`."""

    unseen_share: ClassVar[float] = 0
    """How many rows may have new values without a notice."""

    @classmethod
    def parse(cls, table: Table, name: str, options: ReadOptions) -> pa.Array:
        return _dictionary(table.categories(name, options.missing))

    @classmethod
    def fit(cls, parsed: Any, name: str) -> Encoder:
        """The number of categories in the training rows decides between the two kinds."""
        coded = parsed.categories(name)
        counts = dict(zip(coded.values, coded.counts().tolist(), strict=True))
        categories = tuple(sorted(counts, key=value_key))
        if len(categories) <= _MOST_DENSE:
            shares = tuple(counts[category] / len(parsed) for category in categories)
            return CategoryEncoder(name, categories, True, shares)
        weight = weight_for(_one_hot(coded.codes, len(categories), 1.0), parsed.targets)
        return SparseCategoryEncoder(name, categories, True, weight)

    def feature_names(self) -> list[str]:
        return [f"{self.name} = {category or '(missing)'}" for category in self.categories]

    def takes(self, text: str) -> bool:
        return self._position(text) >= 0

    def _find(self, table: Table, options: ReadOptions) -> np.ndarray:
        """Each row's position among the categories, or -1."""
        coded = table.categories(self.name, options.missing)
        found = np.array(list(map(self._position, coded.values)), int)
        if table.is_new and coded.values == ("",) and self._is_rarely_blank(len(table)):
            options.notice(
                f"Column {self.name!r} is blank in every row. In training it had "
                f"{listing(filter(None, self.categories), 3)}."
            )
        elif (found[coded.codes] < 0).sum() > self.unseen_share * len(table):
            unseen = [coded.values[index] for index in np.flatnonzero(found < 0)]
            options.notice(
                f"Column {self.name!r} has values that training never saw, and that count "
                f"for neither class: {listing(unseen, 3)}."
            )
        return found[coded.codes]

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


@dataclass(frozen=True)
class CategoryEncoder(_Categories, DenseEncoder):
    shares: tuple[float, ...]
    """Of the training rows, if known."""

    key, title, option = "categories", "category columns", "categorical"
    schema = Schema(name=str, categories=tuple[str, ...], respells=bool, shares=tuple[float, ...])

    @classmethod
    def detect(cls, column: RawColumn) -> pa.Array | None:
        numbers = column.numbers
        if numbers and not numbers.stray.any():  # A mark or a blank.
            marked = np.isfinite(numbers.values).astype(np.int32)
            return _dictionary(Coded(("", tidy(str(numbers.present[0]))), marked))
        if not _repeats(column):
            return None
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

    def roles(self) -> list[Role]:
        return [Role.INDICATOR] * len(self.categories)

    def average(self) -> Sequence[float]:
        return self.shares or super().average()

    @classmethod
    def transform(
        cls,
        encoders: Sequence["CategoryEncoder"],
        table: Table,
        out: np.ndarray,
        options: ReadOptions,
    ) -> None:
        for column in encoders:
            positions = column._find(table, options)
            rows = np.flatnonzero(positions >= 0)
            out[rows, positions[rows]] = 1
            out = out[:, len(column.categories) :]


@dataclass(frozen=True)
class SparseCategoryEncoder(_Categories, SparseEncoder):
    """No feature is a mean of labels, so a row's own label cannot leak into it."""

    weight: float
    """The value of a row's feature."""

    key, title = "sparse_categories", "columns of many categories"
    unseen_share = 0.5
    schema = Schema(name=str, categories=tuple[str, ...], respells=bool, weight=float)

    @classmethod
    def detect(cls, column: RawColumn) -> None:
        """`CategoryEncoder` claims these columns too."""

    def roles(self) -> list[Role]:
        return [Role.CATEGORY] * len(self.categories)

    def matrices(self, table: Table, options: ReadOptions) -> Iterator["csr_array"]:
        yield _one_hot(self._find(table, options), len(self.categories), self.weight)


def _one_hot(positions: np.ndarray, width: int, value: float) -> "csr_array":
    known = positions[positions >= 0]
    starts = np.append(0, np.cumsum(positions >= 0))
    return csr(np.full(len(known), value, np.float32), known, starts, width)


def _respelled(key: str) -> str:
    """Equal for yes, true and 1, and for a time whatever its resolution."""
    if key in cells.FLAGS:
        return f"flag {cells.FLAGS[key]}"
    return _IDLE_DIGITS.sub("", key) if ":" in key else key


def _repeats(column: RawColumn) -> bool:
    texts, count = column.distinct
    if not count:
        raise Unusable("empty")
    if len(texts) <= FEW_VALUES:
        return not len(texts) == count >= 5
    if len(units.units_of(column.sample)) > 1:
        raise Unusable("numbers in several units")
    is_prose = column.words_a_value >= 9 or (column.has_phrases and len(texts) > _MOST_PHRASES)
    return 2 * len(texts) <= count and not is_prose


def _dictionary(coded: Coded) -> pa.Array:
    return pa.DictionaryArray.from_arrays(coded.codes, pa.array(coded.values, pa.string()))
