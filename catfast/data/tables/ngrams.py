"""Counting the words, pairs of words and character n-grams of texts.

An n-gram lies within a token, which is what stands between spaces. So each different token is cut
up once, and the texts' counts are a product: texts by tokens, times tokens by terms. That is many
times faster than scikit-learn's vectorizers, which cut up every text in Python.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catfast.data.sparse import csr, summed
from catfast.schema import Schema, Stored

if TYPE_CHECKING:
    from scipy.sparse import csr_array

LONGEST_GRAM = 4
_MOST_WORDS, _MOST_PAIRS, _MOST_GRAMS = 30_000, 20_000, 50_000
_FEWEST_TEXTS = 2
_CHARACTERS_FOR_GRAMS = 2_000_000
_BYTES_A_BATCH = 1 << 21
NO_WORD = r"[^\pL\pM\pN]+"  # Python's \w would cut Devanagari at its vowel signs.
MIXER = np.uint64(0x9E3779B97F4A7C15)
_TYPESET = {"'": "\u2018\u2019", '"': "\u201c-\u201e", "-": "\u2010-\u2015", "": "\0"}
_ZEROED = bytes.maketrans(b"123456789", b"0" * 9)


class Grams(NamedTuple):
    """Every n-gram in `Tokens.shapes`."""

    starts: np.ndarray
    lengths: np.ndarray
    tokens: np.ndarray
    hashes: np.ndarray


class Tokens:
    """Texts, cut at their spaces."""

    def __init__(self, texts: pa.Array) -> None:
        lists = pc.utf8_split_whitespace(texts)
        coded = lists.flatten().dictionary_encode()
        self.written: pa.Array = coded.dictionary
        """The different tokens."""
        self.sequence: np.ndarray = coded.indices.to_numpy()
        self.starts = _starts(lists)
        """Where each text starts in `sequence`, and where the last one ends."""
        joined = "\n".join(self.written.to_pylist())
        self._plain = unicodedata.normalize("NFKC", joined).casefold()
        for plain, typeset in _TYPESET.items():
            self._plain = re.sub(f"[{typeset}]", plain, self._plain)

    def counts(self) -> "csr_array":
        """Texts by tokens. A token that a text repeats has several cells."""
        return _tally(self.sequence, self.starts, len(self.written))

    @cached_property
    def words(self) -> tuple[pa.DictionaryArray, np.ndarray]:
        """The words of each different token in turn, and where each token's start."""
        tokens = pa.array(self._plain.split("\n")[: len(self.written)], pa.large_string())
        lists = pc.split_pattern_regex(tokens, NO_WORD)
        is_word = pc.not_equal(lists.flatten(), "")
        starts = _kept(_starts(lists), is_word.to_numpy(zero_copy_only=False))
        return lists.flatten().filter(is_word).dictionary_encode(), starts

    def pairs(self, numbers: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """As `sequence` and `starts`, for neighbouring words, which have `numbers` below `count`.

        A pair is `first * count + second`. It is negative if a word's number is.
        """
        words, starts = self.words
        in_tokens = _tally(words.indices.to_numpy(), starts, len(numbers))[self.sequence]
        first = numbers.astype(np.int64)[in_tokens.indices]
        second, starts = np.roll(first, -1), in_tokens.indptr[self.starts]
        second[starts[starts > 0] - 1] = -1
        return np.where((first < 0) | (second < 0), -1, first * count + second), starts

    @cached_property
    def padded(self) -> str:
        """The tokens between spaces, one a line."""
        text = self._plain.replace("\n", " \n ")
        return f" {text} ".replace("  ", "")  # Arrow finds empty tokens at the ends of a text.

    @cached_property
    def shapes(self) -> str:
        """The same with every digit as 0, so that n-grams show the shapes of numbers."""
        return self.padded.encode().translate(_ZEROED).decode()

    @cached_property
    def grams(self) -> Grams:
        points = code_points(self.shapes)
        is_break = points == ord("\n")
        tokens, is_whole = np.cumsum(is_break, dtype=np.int32), ~is_break
        hashes, found = np.zeros(len(points), np.uint64), []
        for length in range(1, LONGEST_GRAM + 1):
            added = points[length - 1 :]
            hashes = _extended(hashes[: len(added)], added)
            is_whole = is_whole[: len(added)] & ~is_break[length - 1 :]
            # On its own, a letter of ASCII says nothing, but a sign, an emoji or 猫 does.
            starts = np.flatnonzero(is_whole & ~_is_idle(points) if length == 1 else is_whole)
            found.append((starts, np.full(len(starts), length, np.int8), hashes[starts]))
        starts, lengths, hashes = map(np.concatenate, zip(*found, strict=True))
        return Grams(starts, lengths, tokens[starts], hashes)


@dataclass(frozen=True)
class Vocabulary(Stored):
    """The terms that are counted, in this order."""

    words: tuple[str, ...]
    pairs: tuple[str, ...]
    """Two of the words, with a space between."""
    grams: tuple[str, ...]

    schema = Schema(words=tuple[str, ...], pairs=tuple[str, ...], grams=tuple[str, ...])

    @classmethod
    def of(cls, tokens: Tokens) -> tuple["Vocabulary", np.ndarray]:
        """The commonest terms, and about how many texts hold each."""
        uses = _texts_holding(tokens.counts())
        coded, starts = tokens.words
        word_uses = np.bincount(coded.indices.to_numpy(), np.repeat(uses, np.diff(starts)))
        chosen = _commonest(word_uses, _MOST_WORDS)
        words = tuple(coded.dictionary.take(chosen).to_pylist())

        keys, starts = tokens.pairs(_places(coded.dictionary, words), len(words))
        coded = pa.array(keys[keys >= 0]).dictionary_encode()
        held = _tally(coded.indices.to_numpy(), _kept(starts, keys >= 0), len(coded.dictionary))
        pair_uses = _texts_holding(held)
        chosen_pairs = _commonest(pair_uses, _MOST_PAIRS)
        keys = coded.dictionary.take(chosen_pairs).to_pylist()
        pairs = tuple(f"{words[key // len(words)]} {words[key % len(words)]}" for key in keys)

        grams, gram_uses = _commonest_grams(tokens, uses)
        all_uses = np.concatenate([word_uses[chosen], pair_uses[chosen_pairs], gram_uses])
        return cls(words, pairs, grams), all_uses

    @property
    def terms(self) -> tuple[str, ...]:
        return self.words + self.pairs + self.grams

    def __len__(self) -> int:
        return len(self.words) + len(self.pairs) + len(self.grams)

    def words_in(self, tokens: Tokens) -> "csr_array":
        """Different tokens by terms, with just the words."""
        coded, starts = tokens.words
        places = _places(coded.dictionary, self._words)[coded.indices.to_numpy()]
        return _tally(places[places >= 0], _kept(starts, places >= 0), len(self))

    def grams_in(self, tokens: Tokens) -> tuple[Grams, np.ndarray]:
        """Those that are terms, and which terms."""
        places = _places(tokens.grams.hashes, self._hashes)
        known = np.flatnonzero(places >= 0)
        return Grams(*(each[known] for each in tokens.grams)), places[known] + self.first_gram

    def pairs_in(self, tokens: Tokens) -> "csr_array":
        """Texts by terms, with just the pairs."""
        numbers = _places(tokens.words[0].dictionary, self._words)
        keys, starts = tokens.pairs(numbers, len(self.words))
        places = _places(keys, self.paired_words @ [len(self.words), 1])
        return _tally(places[places >= 0] + len(self.words), _kept(starts, places >= 0), len(self))

    def count(self, tokens: Tokens) -> "csr_array":
        """Texts by terms."""
        (grams, terms), words = self.grams_in(tokens), self.words_in(tokens)
        in_tokens = words + summed(np.ones(len(terms)), grams.tokens, terms, words.shape)
        return tokens.counts() @ in_tokens + self.pairs_in(tokens)

    @property
    def first_gram(self) -> int:
        return len(self.words) + len(self.pairs)

    @cached_property
    def _words(self) -> pa.Array:
        return pa.array(self.words, pa.large_string())

    @cached_property
    def paired_words(self) -> np.ndarray:
        """The positions of each pair's words, (pairs, 2)."""
        halves = pc.split_pattern(pa.array(self.pairs, pa.large_string()), " ").flatten()
        return _places(halves, self._words).astype(np.int64).reshape(-1, 2)

    @cached_property
    def _hashes(self) -> np.ndarray:
        lengths = np.fromiter(map(len, self.grams), int, len(self.grams))
        points, starts = code_points("".join(self.grams)), np.cumsum(lengths) - lengths
        hashes = np.zeros(len(lengths), np.uint64)
        for place in range(LONGEST_GRAM):
            longer = lengths > place
            hashes[longer] = _extended(hashes[longer], points[starts[longer] + place])
        return hashes


def text_batches(texts: pa.Array) -> list[pa.Array]:
    """Of a few megabytes each, which bounds what is held while they are worked on."""
    sizes = np.cumsum(pc.binary_length(texts).fill_null(0).to_numpy() + 16)
    cuts = np.flatnonzero(np.diff(sizes // _BYTES_A_BATCH)) + 1
    return [texts[start:end] for start, end in pairwise([0, *cuts.tolist(), len(texts)])]


def _commonest_grams(tokens: Tokens, uses: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    # Where few tokens repeat, as in Chinese, cutting up all of them would take gigabytes.
    order = np.argsort(-uses, kind="stable")
    sizes = pc.utf8_length(tokens.written).to_numpy()[order]
    order = order[(np.cumsum(sizes) - sizes < _CHARACTERS_FOR_GRAMS) & (sizes > 0)]
    tokens, uses = Tokens(tokens.written.take(order)), uses[order]
    starts, lengths, owners, hashes = tokens.grams
    codes = pa.array(hashes).dictionary_encode().indices.to_numpy()
    counts = np.bincount(codes, uses[owners])
    examples = np.zeros(len(counts), int)
    examples[codes] = np.arange(len(codes))
    chosen = examples[_commonest(counts, _MOST_GRAMS)]
    spans = map(slice, starts[chosen].tolist(), (starts + lengths)[chosen].tolist())
    return tuple(map(tokens.shapes.__getitem__, spans)), counts[codes[chosen]]


def _commonest(uses: np.ndarray, most: int) -> np.ndarray:
    enough = np.flatnonzero(uses >= _FEWEST_TEXTS)
    return enough[np.argsort(-uses[enough], kind="stable")[:most]]


def _texts_holding(counts: "csr_array") -> np.ndarray:
    by_column = counts.tocsc()  # That sorts each column's cells, in linear time.
    by_column.sum_duplicates()
    return np.diff(by_column.indptr)


def _tally(columns: np.ndarray, starts: np.ndarray, width: int) -> "csr_array":
    return csr(np.ones(len(columns), np.float32), columns, starts, width)


def _starts(lists: pa.Array) -> np.ndarray:
    return np.append(0, np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy()))


def _kept(starts: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    """Where the runs start once the other items are gone."""
    return np.append(0, np.cumsum(is_kept))[starts]


def _places(values: Any, among: Any) -> np.ndarray:
    """Each value's position, or -1."""
    values = pa.array(values)
    return pc.index_in(values, pa.array(among, values.type)).fill_null(-1).to_numpy()


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


def _extended(hashes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """With 64 bits, two n-grams all but never share a hash. Models store the n-grams themselves."""
    return (hashes + points + np.uint64(1)) * MIXER


def _is_idle(points: np.ndarray) -> np.ndarray:
    return (points == ord(" ")) | ((points >= ord("a")) & (points <= ord("z")))
