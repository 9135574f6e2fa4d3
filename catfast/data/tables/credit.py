"""Crediting what a text's terms add to a logit to the words that hold them."""

import unicodedata
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catfast.data.sparse import SparseRows, summed
from catfast.data.tables.columns import UNSPACED
from catfast.data.tables.encoders.texts import TextEncoder
from catfast.data.tables.ngrams import LONGEST_GRAM, Grams, Tokens, code_points, text_batches
from catfast.data.tables.table import in_threads

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_LONGEST_SHOWN = 60
_ROWS_AT_ONCE = 16
_FIRST_OF_EAST_ASIA = 0x3000


class Credit(NamedTuple):
    """An entry for each different word of each row. A row's effects add up to its evidence."""

    rows: np.ndarray
    words: pa.DictionaryArray
    """As the row writes it."""
    effects: np.ndarray


def credit_words(encoder: TextEncoder, texts: pa.Array, evidence: "csr_array") -> Credit:
    batches = text_batches(texts)
    ends = np.cumsum(list(map(len, batches)))

    def credit(index: int) -> Credit:
        start = ends[index] - len(batches[index])
        found = _credit(encoder, Tokens(batches[index]), evidence[start : ends[index]])
        return found._replace(rows=found.rows + start)

    rows, words, effects = zip(*in_threads(credit, range(len(batches))), strict=True)
    return Credit(np.concatenate(rows), pa.concat_arrays(words), np.concatenate(effects))


def _credit(encoder: TextEncoder, tokens: Tokens, evidence: "csr_array") -> Credit:
    words, in_tokens, held = _words(encoder, tokens)
    # Spellings of one word are one reason.
    first_spelling = pc.index_in(keys := pc.utf8_lower(words), keys).to_numpy()
    counts = SparseRows(tokens.counts() @ in_tokens)
    rows, found = counts.rows(), counts.matrix.indices
    # What one occurrence of a term adds. Each word of a pair gets half of the pair's.
    each = _without_pairs(encoder, evidence).multiply(encoder.vocabulary.count(tokens).power(-1.0))
    effects = counts.matrix.data * _row_products(each, rows, held[found])
    _, first, merged = np.unique(
        rows * len(words) + first_spelling[found], return_index=True, return_inverse=True
    )
    shown = pa.DictionaryArray.from_arrays(found[first], words)
    return Credit(rows[first], shown, np.bincount(merged, effects))


def _words(encoder: TextEncoder, tokens: Tokens) -> tuple[pa.Array, "csr_array", "csr_array"]:
    """The words that people would see, tokens by those words, and those words by terms."""
    grams, terms = encoder.vocabulary.grams_in(tokens)
    points = code_points(tokens.padded + "\n")[: None if len(tokens.written) else 0]
    is_first = np.roll(points == ord("\n"), 1)
    is_cut = is_first | _breaks(points, grams, encoder.term_uses[terms])
    starts, word_at = np.flatnonzero(is_cut), np.cumsum(is_cut) - 1
    owners = np.cumsum(is_first)[starts] - 1
    sizes = np.bincount(owners)[owners]

    # A token that is one word is shown as it was written.
    spans = map(slice, starts.tolist(), [*starts[1:].tolist(), None])
    cut = [tokens.padded[span].strip() for span in spans] if (sizes > 1).any() else None
    words = tokens.written.take(owners)
    if cut:
        words = pc.if_else(sizes > 1, pa.array(cut, words.type), words)
    bare = pc.replace_substring_regex(words, r"^\pP+|\pP+$", "")
    words = pc.utf8_slice_codeunits(pc.if_else(pc.equal(bare, ""), words, bare), 0, _LONGEST_SHOWN)

    numbers, shape = np.arange(len(owners)), (len(tokens.written), len(owners))
    held = summed(1 / sizes, numbers, owners, shape[::-1]) @ encoder.vocabulary.words_in(tokens)
    # An n-gram is shared by the words at its two ends.
    ends = word_at[np.concatenate([grams.starts, grams.starts + grams.lengths - 1])]
    held += summed(np.full(len(ends), 0.5), ends, np.tile(terms, 2), held.shape)
    return words, summed(np.ones(len(owners)), owners, numbers, shape), held


def _breaks(points: np.ndarray, grams: Grams, uses: np.ndarray) -> np.ndarray:
    """Where a word starts in a script without spaces: n-grams are far rarer across that place."""
    different, codes = np.unique(points, return_inverse=True)
    characters = list(map(chr, different.tolist()))
    is_unspaced = np.array([bool(UNSPACED.match(each)) for each in characters], bool)[codes]
    if not is_unspaced.any():
        return is_unspaced
    kinds = np.array([unicodedata.category(each)[0] for each in characters])[codes]
    # Two letters of Thai say no more than two of English do.
    is_telling = grams.lengths >= np.where(points[grams.starts] < _FIRST_OF_EAST_ASIA, 3, 2)
    bonds = np.zeros(len(points))
    for step in range(1, LONGEST_GRAM):
        spans = is_telling & (grams.lengths > step)
        np.maximum.at(bonds, grams.starts[spans] + step, uses[spans])
    is_inner = is_unspaced & np.roll(is_unspaced, 1)
    bonds *= is_inner
    is_weak = 2 * bonds <= np.maximum(np.roll(bonds, 1), np.roll(bonds, -1))
    is_beside = (is_unspaced | np.roll(is_unspaced, 1)) & (np.roll(kinds, 1) != "Z")
    return is_weak & is_beside & (kinds != "M") & (kinds != "Z")


def _without_pairs(encoder: TextEncoder, evidence: "csr_array") -> "csr_array":
    vocabulary = encoder.vocabulary
    terms = np.repeat(np.arange(len(vocabulary)), 2)
    heirs = terms.copy()
    heirs[2 * len(vocabulary.words) : 2 * vocabulary.first_gram] = vocabulary.paired_words.ravel()
    return evidence @ summed(np.full(len(terms), 0.5), terms, heirs, (len(vocabulary),) * 2)


def _row_products(left: "csr_array", rows: np.ndarray, right: "csr_array") -> np.ndarray:
    """For each row of `right`, its product with that one of `left` which the sorted `rows` name."""
    width, values = left.shape[1], right.data.copy()
    places = SparseRows(left).rows() % _ROWS_AT_ONCE * width + left.indices
    wanted = np.repeat(rows % _ROWS_AT_ONCE * width, np.diff(right.indptr)) + right.indices
    bounds = np.append(np.arange(0, left.shape[0], _ROWS_AT_ONCE), left.shape[0])
    spans = pairwise(left.indptr[bounds]), pairwise(right.indptr[np.searchsorted(rows, bounds)])
    dense = np.zeros(_ROWS_AT_ONCE * width, np.float32)
    for (start, end), (first, last) in zip(*spans, strict=True):
        dense[places[start:end]] = left.data[start:end]
        values[first:last] *= dense[wanted[first:last]]
        dense[places[start:end]] = 0
    return SparseRows(right).with_values(values).matrix.sum(axis=1)
