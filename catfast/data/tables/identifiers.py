"""Identifiers that repeat, as a patient's does. A model would learn them by heart."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catfast.data.options import ReadOptions
from catfast.data.tables.columns import (
    FEW_VALUES,
    SAMPLE,
    are_whole,
    distinct,
    has_identifier_name,
    value_codes,
)
from catfast.data.tables.table import Column, Table, is_readable, is_text
from catfast.data.text import words

_WHO = re.compile(
    r"(patient|subject|participant|person|individual|respondent|customer|client|user|member|"
    r"account|household|family|student|employee|donor|speaker|animal)"
    r"(id|no|nr|num|number|code|key|name|ref)?|mrn|pid|uid"
)
_CATEGORY_WORDS = {
    *("zip", "zipcode", "postcode", "postal", "city", "town", "county", "state", "country"),
    *("region", "district", "category", "type", "class", "kind", "code", "brand", "model", "job"),
    *("occupation", "product", "status", "reason"),
}
_SERIAL = re.compile(r"(\D+)\d{2,}|[\da-fA-F-]{16,}")
_DIGIT = re.compile(r"\d")
_FEWEST_NAMED = 8
_MOST_ROWS_OF_A_NAME = 10
"""Plain words that recur more often are categories, even if they fix the label."""
_TRIAL = 1000


def repeating_identifiers(
    table: Table,
    parsed: dict[str, pa.Array | None],
    targets: np.ndarray,
    unnamed_too: bool,
    options: ReadOptions,
) -> list[str]:
    """Of the columns in `parsed`, where None is one left out. The best to group by comes first."""
    suspects = [
        _Suspect(name, table.columns[name], cells, targets, options)
        for name, cells in parsed.items()
        if is_readable(table.columns[name])
    ]
    suspects = [each for each in suspects if not each.has_fractions()]
    if named := [each for each in suspects if each.is_named_identifier()]:
        named.sort(key=lambda each: (not names_a_person(each.name), len(each.values)))
        return [each.name for each in named]
    for each in suspects if unnamed_too else ():
        others = (cells for name, cells in parsed.items() if name != each.name and cells)
        if each.acts_as_identifier(others):
            return [each.name]
    return []


def names_a_person(column: str) -> bool:
    return bool(_WHO.fullmatch("".join(words(column))))


@dataclass
class _Suspect:
    name: str
    raw: Column
    parsed: pa.Array | None
    targets: np.ndarray
    options: ReadOptions

    @cached_property
    def numbers(self) -> np.ndarray | None:
        if self.parsed is None or not pa.types.is_floating(self.parsed.type):
            return None
        return self.parsed.to_numpy()

    @cached_property
    def _distinct(self) -> tuple[pa.Array, int]:
        return distinct(self.raw, self.options)

    @property
    def values(self) -> pa.Array:
        return self._distinct[0]

    @property
    def count(self) -> int:
        return self._distinct[1]

    @cached_property
    def codes(self) -> np.ndarray:
        return pc.index_in(self.raw, self.values).fill_null(-1).to_numpy()

    def has_fractions(self) -> bool:
        return self.numbers is not None and not are_whole(np.nan_to_num(self.numbers[:_TRIAL]))

    def is_named_identifier(self) -> bool:
        """With few values, such as three shops, it takes more than the name."""
        if not (names_a_person(self.name) or has_identifier_name(self.name)):
            return False
        if not _FEWEST_NAMED <= len(self.values) < self.count:
            return False
        is_many = len(self.values) > FEW_VALUES
        return is_many or (names_a_person(self.name) and (self._is_serial() or self._fixes_label()))

    def acts_as_identifier(self, others: Iterable[pa.Array]) -> bool:
        if pa.types.is_dictionary(self.raw.type) or _CATEGORY_WORDS & set(words(self.name)):
            return False
        if self.parsed is not None and is_text(self.parsed):  # Free text, whose copies are found.
            return False
        # The top rows clear most columns.
        if self.numbers is not None:
            top = self.numbers[:_TRIAL]
            known = ~np.isnan(top)
            codes = np.unique(top[known], return_inverse=True)[1]
            if disagreement(codes, self.targets[:_TRIAL][known]) > 0.5:
                return False
        if len(self.values) <= FEW_VALUES or self.count - len(self.values) < FEW_VALUES:
            return False
        if self.numbers is None:
            rows_each = self.count / len(self.values)
            if self._is_serial() and rows_each <= FEW_VALUES:
                return True
            if rows_each > _MOST_ROWS_OF_A_NAME and not all(map(_DIGIT.search, self._texts())):
                return False
        return self._fixes_label() and any(map(self._varies_within, others))

    def _texts(self) -> list[str]:
        return [str(value).strip() for value in self.values[:SAMPLE].to_pylist()]

    def _is_serial(self) -> bool:
        """Like P001 and P002, or hashes."""
        matches = list(map(_SERIAL.fullmatch, self._texts()))
        return all(matches) and len({match[1] for match in matches if match}) == 1

    def _fixes_label(self) -> bool:
        """Whether a value's rows share their label, though the values' order says nothing of it."""
        known = self.codes >= 0
        if not disagreement(self.codes[known], self.targets[known]) < 0.1:
            return False
        if self.numbers is None:
            return True
        labels = self.targets[np.unique(self.numbers, return_index=True)[1]]
        if labels.min() == labels.max():
            return False
        changes = np.count_nonzero(labels[1:] != labels[:-1]) / (2 * labels.var() * len(labels))
        trend = np.corrcoef(labels, np.arange(len(labels)))[0, 1] * np.sqrt(len(labels))
        return bool(changes > 0.5 and abs(trend) < 3)

    def _varies_within(self, other: pa.Array) -> bool:
        """Whether the rows of one value are more than copies of one row."""
        _, first, inverse = np.unique(self.codes, return_index=True, return_inverse=True)
        theirs = value_codes(other)
        differs = (theirs != theirs[first[inverse]]) & (self.codes >= 0)
        return bool(4 * differs.sum() > self.count - len(self.values))


def disagreement(codes: np.ndarray, targets: np.ndarray) -> float:
    """How often the label varies within a value, as a share of chance; NaN with too few repeats."""
    sizes, positives = np.bincount(codes), np.bincount(codes, targets)
    by_chance = targets.var() * (len(codes) - np.count_nonzero(sizes)) if len(codes) else 0
    within = (positives * (sizes - positives) / np.maximum(sizes, 1)).sum()
    return float(within / by_chance) if by_chance >= 3 else np.nan
