"""Columns of numbers: a standard score, and a feature for each way of not being a quantity."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catfast.data.options import ReadOptions
from catfast.data.protocol import Role
from catfast.data.tables import units
from catfast.data.tables.columns import FEW_VALUES, SAMPLE, RawColumn, Unusable, unit_of
from catfast.data.tables.encoders.base import DenseEncoder, Encoder, Quantities, are_oddly_blank
from catfast.data.tables.outliers import damped, find_bulk, find_codes
from catfast.data.tables.table import Table, is_text
from catfast.data.text import words
from catfast.schema import Schema

_SERIAL_WORDS = {"index", "key", "no", "nr", "number", "code", "serial", "row", "unnamed"}
_FARTHEST = 1e6  # In standard deviations. Keeps a wild value finite in float32.


@dataclass(frozen=True)
class NumberEncoder(DenseEncoder):
    fill: float
    mean: float
    scale: float
    unit: str | None
    """As `units.in_unit` takes it."""
    blank_share: float
    """Of the training rows. If there were any, being blank is a feature."""
    codes: tuple[float, ...]
    """Values such as 999999 that stand apart from the rest. Each is a feature, and no quantity."""
    bulk: tuple[float, ...]
    """The ends of the range that most values lie in, or empty for no `damped`."""
    span: tuple[float, ...]
    """The least and the greatest quantity in training, if known."""

    key, title, option = "numbers", "number columns", "numeric"
    schema = Schema(
        name=str,
        fill=float,
        mean=float,
        scale=float,
        unit=str | None,
        blank_share=float,
        codes=tuple[float, ...],
        bulk=tuple[float, ...],
        span=tuple[float, ...],
    )

    @classmethod
    def detect(cls, column: RawColumn) -> pa.Array | None:
        if column.numbers is None:
            return None
        values, stray, present = column.numbers
        if stray.any():
            if _are_codes(column, stray):
                return None
            remedy = (
                "Correct it, declare it missing with --missing TEXT, or name the column with "
                "--categorical or --ignore."
            )
            raise column.table.stray_error(column.name, stray, remedy)
        if not len(present):
            raise Unusable("empty")
        if len(present) < len(values) and present.min() == present.max():
            return None  # A mark or a blank. Imputing would fill the blanks with the mark.
        if _is_serial(column.table, column.name, present):
            raise Unusable("identifier")
        return pa.array(values)

    @classmethod
    def parse(cls, table: Table, name: str, options: ReadOptions) -> pa.Array:
        unit = unit_of(table.columns[name], options)
        return pa.array(units.in_unit(table, name, unit).only_numbers(name, options.missing))

    @classmethod
    def fit(cls, parsed: Any, name: str) -> Encoder:
        values, unit = parsed.columns[name].to_numpy(), parsed.units[name]
        different, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        blank_share = 1 - int(counts.sum()) / len(values)
        if not len(different):
            return cls(name, 0.0, 0.0, 1.0, unit, blank_share, (), (), ())
        if codes := find_codes(different, counts):
            is_quantity = ~np.isin(different, codes)
            different, counts = different[is_quantity], counts[is_quantity]
        present = np.repeat(different, counts)
        fill = float(present[(len(present) - 1) // 2] + present[len(present) // 2]) / 2
        bulk, span = find_bulk(different), (float(different[0]), float(different[-1]))
        filled = damped(np.append(present, np.full(len(values) - len(present), fill)), bulk)
        # The squares of tiny values, such as p-values of 1e-200, would round to zero.
        power = np.ldexp(1.0, np.frexp(np.abs(filled).max())[1])
        deviation = float((filled / power).std() * power) if span[0] < span[1] else 0.0
        mean, scale = float(filled.mean()), deviation or 1.0
        unit = unit or (units.FLAG if span == (0, 1) else "")
        return cls(name, fill, mean, scale, unit, blank_share, codes, bulk, span)

    def feature_names(self) -> list[str]:
        marks = ["(missing)"] * (self.blank_share > 0) + [f"{code:.15g}" for code in self.codes]
        return [self.name, *(f"{self.name} = {mark}" for mark in marks)]

    def roles(self) -> list[Role]:
        return [Role.NUMBER] + [Role.INDICATOR] * (len(self.feature_names()) - 1)

    def average(self) -> list[float]:
        return [0.0, *[self.blank_share] * (self.blank_share > 0), *[0.0] * len(self.codes)]

    def levels(self, table: Table, part: str, options: ReadOptions) -> Quantities:
        return Quantities(self._values(table, options), codes=self.codes)

    @classmethod
    def transform(
        cls,
        encoders: Sequence["NumberEncoder"],
        table: Table,
        out: np.ndarray,
        options: ReadOptions,
    ) -> None:
        scaled = np.empty(out.shape[::-1], np.float32)
        features = (feature for number in encoders for feature in number._features(table, options))
        for row, feature in zip(scaled, features, strict=True):
            row[:] = feature
        for start in range(0, len(table), 1024):  # In blocks, so that transposing stays in cache.
            out[start : start + 1024] = scaled[:, start : start + 1024].T

    def _values(self, table: Table, options: ReadOptions) -> np.ndarray:
        return units.in_unit(table, self.name, self.unit).only_numbers(self.name, options.missing)

    def _features(self, table: Table, options: ReadOptions) -> list[np.ndarray]:
        values = self._values(table, options)
        blank, coded = np.isnan(values), [values == code for code in self.codes]
        absent = reduce(np.logical_or, coded, blank)
        if table.is_new and self.span and (doubt := self._doubt(values[~absent], blank)):
            low, high = self.span
            options.notice(
                f"Column {self.name!r} {doubt}, so the answers may be wrong. In training it ran "
                f"from {low:,.7g} to {high:,.7g}."
            )
        values = (damped(np.where(absent, self.fill, values), self.bulk) - self.mean) / self.scale
        return [values.clip(-_FARTHEST, _FARTHEST), *[blank] * (self.blank_share > 0), *coded]

    def _doubt(self, present: np.ndarray, blank: np.ndarray) -> str | None:
        """How these values are unlike those of training, in words that suit any batch."""
        if not len(present):
            is_odd = are_oddly_blank(int(blank.sum()), len(blank), self.blank_share)
            return "is blank in every row" if is_odd else None
        (low, high), least, most = self.span, present.min(), present.max()
        width = (high - low) or abs(high)
        outside = (present < low - width / 10) | (present > high + width / 10)
        if 2 * outside.sum() > len(present) or max(low - least, most - high) > 3 * width:
            return "has values far outside its range in training"
        # Another unit can also leave them all within a range that starts at 0.
        if max(-least, most) < self.scale / 20 and len(np.unique(present)) >= 10:
            return "has only values that are tiny beside those of training"
        return None


def _are_codes(column: RawColumn, stray: np.ndarray) -> bool:
    """Whether numbers and text are codes such as 1, 2 and 3+, or numbers with some bad cells."""
    texts = pc.count_distinct(column.cells.filter(pa.array(stray))).as_py()
    values, count = column.distinct
    if len(values) <= min(FEW_VALUES, count // 2):
        return is_text(column.cells) and stray.sum() >= 3 * texts
    return is_text(column.cells) and texts > 3 and stray.sum() > 0.1 * count


def _is_serial(table: Table, name: str, values: np.ndarray) -> bool:
    """Whether whole numbers count the rows or name them, rather than measure something."""
    top = values[:SAMPLE]
    if len(values) < 30 or (top != np.rint(top)).any() or len(np.unique(top)) < 0.9 * len(top):
        return False
    distinct = len(np.unique(values))
    if distinct < 0.9 * len(values):
        return False
    is_first = name == next(iter(table.columns))
    counts_rows = distinct == len(values) and np.ptp(values) < 1.05 * len(values)
    is_named_so = bool(_SERIAL_WORDS & set(words(name)[-1:])) or name.startswith("Unnamed: ")
    is_nameless = name == "column 0" and (table.has_header or np.median(values) >= 100_000)
    # With just the label beside it, a count from 1 up is all there is to learn from.
    return (counts_rows and is_first and len(table.columns) > 2) or is_named_so or is_nameless
