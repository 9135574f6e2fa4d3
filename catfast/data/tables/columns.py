"""A first look at a column, on which the encoders decide whether it is theirs."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catfast.data.options import ReadOptions
from catfast.data.tables import cells, units
from catfast.data.tables.table import Column, Table, is_readable, is_text
from catfast.data.text import words

SAMPLE = 200
FEW_VALUES = 20
_IDENTIFIER_WORDS = {"id", "uuid", "guid", "identifier"}
UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
"""Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese."""
_LEAST_FILLED = 0.05


class Unusable(Exception):
    """The column is left out, for this reason."""


class Numbers(NamedTuple):
    values: np.ndarray
    """NaN where there is none."""
    stray: np.ndarray
    """A mask of the cells that hold other text."""
    present: np.ndarray


class RawColumn:
    """Making one raises `Unusable` for a column that no encoder should see."""

    def __init__(self, table: Table, name: str, options: ReadOptions) -> None:
        self.table, self.name, self.options, self.cells = table, name, options, table.columns[name]
        if self.cells.null_count == len(self.cells):
            raise Unusable("empty")
        if not is_readable(self.cells):
            raise Unusable(f"values of type {self.cells.type}")
        self.is_declared = pa.types.is_dictionary(self.cells.type)
        """Whether its type makes it categories."""
        if self.is_declared:
            self.cells = self.cells.cast(pa.large_string())
        is_nameless = table.has_header and re.fullmatch(r"column \d+|Unnamed: \d+", name)
        if is_nameless and is_text(self.cells) and self.distinct[1] < _LEAST_FILLED * len(table):
            raise Unusable("no name, and nearly empty")  # What spilled out of the cell before.
        if has_identifier_name(name):
            values, count = self.distinct
            if 2 * len(values) > max(count, 4):
                raise Unusable("identifier")
        self.unit = unit_of(self.cells, options)
        """How its values are written: the unit of numbers, or the order of dates."""
        self.numbers = None if self.is_declared or self.unit is None else self._numbers()

    @cached_property
    def distinct(self) -> tuple[pa.Array, int]:
        return distinct(self.cells, self.options)

    @cached_property
    def sample(self) -> list[str]:
        """The starts of different values from all over a column of text."""
        texts = self.distinct[0]
        chosen = texts.take(np.arange(0, len(texts), -(-len(texts) // SAMPLE)))
        return [text.strip() for text in pc.utf8_slice_codeunits(chosen, 0, 500).to_pylist()]

    @cached_property
    def words_a_value(self) -> float:
        """In a script without spaces, a word has about two characters."""
        counts = [len(text.split()) + len(UNSPACED.findall(text)) // 2 for text in self.sample]
        return float(np.median(counts))

    @property
    def has_phrases(self) -> bool:
        """Rather than codes, or a first and a last name."""
        return self.words_a_value >= 3

    def _numbers(self) -> Numbers | None:
        """None if the column is mostly text, or codes."""
        table = units.in_unit(self.table, self.name, self.unit)
        values, stray = table.numbers(self.name, self.options.missing)
        present = values[~np.isnan(values)]
        if is_text(self.cells):
            is_mostly_text = stray.sum() > (0 if self.unit == units.FLAG else len(present))
            if is_mostly_text or _has_leading_zeros(self.cells, present):
                return None
        return Numbers(values, stray, present)


def unit_of(column: Column, options: ReadOptions) -> str | None:
    """From cells all over the column. Empty for plain numbers, and None for text."""
    if not is_text(column):
        return units.SECONDS if pa.types.is_duration(column.type) else ""
    starts = range(0, len(column), max(len(column) // 5, SAMPLE // 5))
    runs = [pa.chunked_array(column[start : start + SAMPLE // 5]) for start in starts]
    sample = pa.chunked_array([chunk for run in runs for chunk in run.chunks]).drop_null()
    if len(sample) < FEW_VALUES:
        sample = column.drop_null()[:SAMPLE]
    with suppress(pa.ArrowInvalid):
        sample.cast(pa.float64())
        return ""
    texts = [t for t in sample.to_pylist() if not cells.is_blank(t) and t not in options.missing]
    if units.are_flags(texts):
        return units.FLAG
    if 2 * sum(bool(cells.readings(text)) for text in texts) >= len(texts):
        found = set(map(units.currency_sign, texts)) - {""} or {""}
    else:
        found = units.units_of(texts, touching=len(set(texts)) > FEW_VALUES)
    return found.pop() if len(found) == 1 else None


def has_identifier_name(name: str) -> bool:
    return bool(_IDENTIFIER_WORDS & {*words(name)[:1], *words(name)[-1:]})


def are_whole(values: np.ndarray) -> bool:
    return all((part == np.rint(part)).all() for part in (values[:SAMPLE], values))


def value_codes(parsed: Column) -> np.ndarray:
    """A number for each row's value."""
    encoded = pc.dictionary_encode(parsed, null_encoding="encode")
    return (
        encoded if isinstance(encoded, pa.Array) else encoded.combine_chunks()
    ).indices.to_numpy()


def distinct(column: Column, options: ReadOptions) -> tuple[pa.Array, int]:
    """The different values that are not missing, and how many cells hold them."""
    values, counts = pc.value_counts(column).flatten()
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    present = pc.invert(values.is_null(nan_is_null=True))
    if is_text(values):
        present = pc.and_not(present, are_blank(values, options.missing))
    return values.filter(present), pc.sum(counts.filter(present)).as_py() or 0


def are_blank(texts: pa.Array, missing: Sequence[str]) -> pa.Array:
    blanks = [*cells.MISSING, *map(str.lower, missing)]
    starts = pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(texts), 0, max(map(len, blanks)) + 1)
    return pc.is_in(pc.utf8_lower(starts), pa.array(blanks, texts.type))


def _has_leading_zeros(column: Column, numbers: np.ndarray) -> bool:
    """As codes such as 01010 have: all of one length, or too many for slips of the hand."""
    if (
        not are_whole(numbers)
        or pc.sum(pc.starts_with(column, "0")).as_py() <= (numbers == 0).sum()
    ):
        return False
    texts = pc.ascii_trim_whitespace(pc.unique(column))
    digits = texts.filter(pc.ascii_is_decimal(texts))
    lengths = pc.binary_length(digits)
    padded = pc.and_(pc.starts_with(digits, "0"), pc.greater(lengths, 1)).true_count
    return padded > (0 if len(pc.unique(lengths)) == 1 else max(1, len(digits) // 20))
