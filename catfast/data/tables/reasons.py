"""From what a model's features add to its logits, to what the user's cells and words do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catfast.data.options import ReadOptions
from catfast.data.protocol import MOST_REASONS, WORD, Evidence, Reason
from catfast.data.sparse import SparseRows, csr
from catfast.data.tables.columns import are_blank
from catfast.data.tables.credit import Credit, credit_words
from catfast.data.tables.encoders import DenseEncoder, Encoder
from catfast.data.tables.encoders.texts import TextEncoder
from catfast.data.tables.table import Table

LEAST_EFFECT = 0.005


class Part(NamedTuple):
    """A column, or one of `Encoder.parts`."""

    encoder: Encoder
    title: str


@dataclass(frozen=True)
class Effects:
    """On the log odds of the positive class, beside an average row without text."""

    table: Table
    options: ReadOptions
    parts: list[Part]
    sums: np.ndarray
    """Rows by parts."""
    words: dict[int, Credit]
    """For each part that is text, by its position."""

    @classmethod
    def of(
        cls,
        columns: Sequence[Encoder],
        table: Table,
        features: np.ndarray | SparseRows,
        evidence: Evidence,
        options: ReadOptions,
    ) -> "Effects":
        widths = [(Part(each, t), n) for each in columns for t, n in each.parts().items() if n]
        parts, bounds = [part for part, _ in widths], np.cumsum([0, *(n for _, n in widths)])
        means = [mean for e in columns if isinstance(e, DenseEncoder) for mean in e.average()]
        average = np.array([means], np.float32)
        if isinstance(features, np.ndarray):
            terms = evidence(features) - evidence(average)
            return cls(table, options, parts, np.add.reduceat(terms, bounds[:-1], axis=1), {})

        usual = csr(average[0], np.arange(len(means)), np.array([0, len(means)]), bounds[-1])
        owners = np.repeat(np.arange(len(parts)), np.diff(bounds))
        in_parts = csr(
            np.ones(len(owners), np.float32), owners, np.arange(len(owners) + 1), len(parts)
        )
        terms, baseline = (evidence(each).matrix for each in (features, SparseRows(usual)))
        words = {
            index: credit_words(
                encoder,
                encoder.parse(table, encoder.name, options),
                terms[:, bounds[index] : bounds[index + 1]],
            )
            for index, (encoder, _) in enumerate(parts)
            if isinstance(encoder, TextEncoder)
        }
        sums = (terms @ in_parts).toarray() - (baseline @ in_parts).toarray()
        return cls(table, options, parts, sums, words)


def main_reasons(effects: Effects, is_positive: np.ndarray) -> list[list[Reason]]:
    signs, everyone = np.where(is_positive, 1, -1), np.arange(len(is_positive))
    support = effects.sums * signs[:, None]
    support[:, list(effects.words)] = 0
    # The candidates are each row's strongest cells, and all its words.
    top = np.argpartition(-support, min(MOST_REASONS, support.shape[1]) - 1)[:, :MOST_REASONS]
    groups = [(np.repeat(everyone, top.shape[1]), top, np.take_along_axis(support, top, 1), top)]
    for index, (rows, _, added) in effects.words.items():
        groups.append((rows, np.full(len(rows), index), added * signs[rows], np.arange(len(rows))))
    rows, parts, strengths, places = (
        np.concatenate(each, axis=None) for each in zip(*groups, strict=True)
    )
    order = np.flatnonzero(strengths > LEAST_EFFECT)
    order = order[np.lexsort((-strengths[order], rows[order]))]
    order = order[np.arange(len(order)) - np.searchsorted(rows[order], rows[order]) < MOST_REASONS]
    rows, parts, strengths, places = rows[order], parts[order], strengths[order], places[order]

    described = np.empty((3, len(rows)), object)
    for index in np.unique(parts).tolist():
        (encoder, title), own = effects.parts[index], np.flatnonzero(parts == index)
        if index in effects.words:
            values, title = effects.words[index].words.take(places[own]).dictionary_decode(), WORD
        else:
            values = _cells(effects.table, encoder.name, rows[own], effects.options)
        described[0, own], described[1, own] = encoder.name, values.to_numpy(zero_copy_only=False)
        described[2, own] = title
    reasons = list(map(Reason, *described.tolist(), (strengths * signs[rows]).tolist()))
    starts = np.searchsorted(rows, np.arange(len(signs) + 1)).tolist()
    return list(map(reasons.__getitem__, map(slice, starts, starts[1:])))


def _cells(table: Table, name: str, rows: np.ndarray, options: ReadOptions) -> pa.Array:
    cells = table.columns[name].take(rows)
    if pa.types.is_duration(cells.type):  # Arrow would write its bare count.
        spans = ("" if each is None else str(each) for each in cells.to_pylist())
        cells = pa.array(spans, pa.string())
    texts = table.only(name, cells).texts(name).fill_null("")
    texts = pc.replace_substring_regex(texts, r"(:\d\d)\.0+\b", r"\1")  # From typed times.
    return pc.if_else(are_blank(texts, options.missing), "", pc.utf8_trim_whitespace(texts))
