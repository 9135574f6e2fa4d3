"""Columns of free text: a feature for each common word, pair of words and character n-gram."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catfast.data.options import ReadOptions
from catfast.data.protocol import Role
from catfast.data.tables.columns import RawColumn, Unusable, are_blank
from catfast.data.tables.encoders.base import Encoder, SparseEncoder, notice_blanks, weight_for
from catfast.data.tables.ngrams import Tokens, Vocabulary, text_batches
from catfast.data.tables.table import Table, in_threads
from catfast.schema import Schema

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_WORD_FACTOR = 2
"""A word has many n-grams, which would drown it."""
_BYTES_TO_LEARN_FROM = 1 << 25
_TRIAL_ROWS = 2000
"""Of each class, for the scale."""


@dataclass(frozen=True)
class TextEncoder(SparseEncoder):
    vocabulary: Vocabulary
    uses: tuple[int, ...]
    """For each term, about how many of the `texts` held it."""
    texts: int
    scale: float
    blank_share: float

    key, title, option = "texts", "text columns", "text"
    schema = Schema(name=str, vocabulary=Vocabulary, uses=tuple[int, ...], texts=int, scale=float)
    schema.update(blank_share=float)

    def __post_init__(self) -> None:
        if len(self.uses) != len(self.vocabulary):
            raise ValueError(f"the terms of {self.name!r} do not fit their counts")

    @classmethod
    def detect(cls, column: RawColumn) -> pa.Array:
        """It comes last, so it takes every column or says why not."""
        if not column.has_phrases:
            raise Unusable("identifier or name; --text or --categorical overrules that")
        return cls.parse(column.table, column.name, column.options)

    @classmethod
    def parse(cls, table: Table, name: str, options: ReadOptions) -> pa.Array:
        texts = table.texts(name)
        return pc.if_else(are_blank(texts, options.missing), None, texts)

    @classmethod
    def fit(cls, parsed: Any, name: str) -> Encoder:
        texts, targets = parsed.columns[name], parsed.targets
        order = np.random.default_rng(0).permutation(len(texts))
        count = -(-len(texts) * _BYTES_TO_LEARN_FROM // texts.nbytes)
        known = texts.take(order[:count]).unique()  # Copies do not make a term common.
        vocabulary, uses = Vocabulary.of(Tokens(known))
        counts, blank_share = tuple(uses.astype(int).tolist()), texts.null_count / len(texts)
        unscaled = cls(name, vocabulary, counts, len(known), 1.0, blank_share)

        most = min(_TRIAL_ROWS, max(200, count // 16))
        trial = np.concatenate([order[targets[order] == label][:most] for label in (0, 1)])
        matrix = unscaled.weigh(vocabulary.count(Tokens(texts.take(trial))))
        length = float(np.sqrt(np.square(matrix.data).sum(dtype=float) / len(trial))) or 1.0
        scale = weight_for(matrix / length, targets[trial]) / length
        return replace(unscaled, scale=float(f"{scale:.4g}"))

    def feature_names(self) -> list[str]:
        return [f"{self.name}: {term}" for term in self.vocabulary.terms]

    def roles(self) -> list[Role]:
        return [Role.TERM] * len(self.vocabulary)

    def matrices(self, table: Table, options: ReadOptions) -> Iterator["csr_array"]:
        def features(texts: pa.Array) -> "csr_array":
            return self.weigh(self.vocabulary.count(Tokens(texts)))

        texts = self.parse(table, self.name, options)
        notice_blanks(self, texts.null_count, table, options)
        return in_threads(features, text_batches(texts))

    def weigh(self, counts: "csr_array") -> "csr_array":
        """TF-IDF, in place. Rows are brought only half way to one length, which tells something."""
        values, sizes = counts.data, np.diff(counts.indptr)
        np.sqrt(values, out=values)
        values *= self._rarities.take(counts.indices)
        squares = np.add.reduceat(np.square(values), counts.indptr[:-1][sizes > 0])
        values *= np.repeat(self.scale / np.sqrt(np.sqrt(squares)), sizes[sizes > 0])
        return counts

    @cached_property
    def term_uses(self) -> np.ndarray:
        return np.array(self.uses, float)

    @cached_property
    def _rarities(self) -> np.ndarray:
        # A term counts once for each token of a text that holds it, so `uses` can exceed `texts`.
        share = -np.expm1(-(self.term_uses + 1) / (self.texts + 1))
        rarities = (1 - np.log(share)).astype(np.float32)
        rarities[: self.vocabulary.first_gram] *= _WORD_FACTOR
        return rarities
