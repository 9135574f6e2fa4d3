"""Texts that are nearly the same, as the messages of one campaign are, found by MinHash."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catfast.data.splits import linked
from catfast.data.tables.ngrams import MIXER, text_batches

_PIECE = 8
"""Texts are compared by their runs of so many bytes, without ASCII's digits, signs and spaces."""
_BIN_BITS = 5
_LEAST_SHARED = 0.5
_EMPTY = np.uint32(2**32 - 1)
_IS_LETTER = np.array([byte > 127 or chr(byte).isalpha() for byte in range(256)])


def near_copies(texts: pa.Array) -> np.ndarray:
    """Equal numbers for texts that share half of their pieces, or are linked by such texts."""
    coded = pc.utf8_lower(texts).fill_null("").dictionary_encode()
    sketches = np.concatenate(list(map(_sketches, text_batches(coded.dictionary))))
    links = []
    for band in sketches.view(np.uint64).T:
        # Texts that agree in two bins are compared with the first of them.
        rows = np.flatnonzero(band != np.uint64(2**64 - 1))
        codes = pa.array(band[rows]).dictionary_encode().indices.to_numpy()
        is_first = np.diff(np.maximum.accumulate(codes), prepend=-1) > 0
        pairs = np.stack([rows[is_first][codes[~is_first]], rows[~is_first]])
        one, other = sketches[pairs]
        is_used = np.minimum(one, other) != _EMPTY
        shared = np.count_nonzero((one == other) & is_used, axis=1)
        links.append(pairs[:, shared >= _LEAST_SHARED * np.count_nonzero(is_used, axis=1)])
    left, right = np.concatenate(links, axis=1)
    return linked(left, right, len(sketches))[coded.indices.to_numpy()]


def _sketches(texts: pa.Array) -> np.ndarray:
    """For each text, the least hash of its pieces in each of some bins."""
    lengths = pc.binary_length(texts).to_numpy()
    offsets = np.frombuffer(texts.buffers()[1], np.int64)[texts.offset :]
    content = np.frombuffer(texts.buffers()[2], np.uint8)[offsets[0] : offsets[len(texts)]]
    is_letter = _IS_LETTER[content]
    owners = np.repeat(np.arange(len(texts), dtype=np.int32), lengths)[is_letter]
    is_whole = owners[_PIECE - 1 :] == owners[: 1 - _PIECE]
    pieces = np.ndarray(len(is_whole), "<u8", content[is_letter], strides=(1,))
    hashes = pieces[is_whole] * MIXER
    hashes = (hashes ^ (hashes >> np.uint64(32))) * MIXER
    bins = (hashes >> np.uint64(64 - _BIN_BITS)).astype(np.int32)
    least = np.full(len(texts) << _BIN_BITS, _EMPTY)
    places = (owners[: 1 - _PIECE][is_whole] << _BIN_BITS) + bins
    np.minimum.at(least, places, (hashes >> np.uint64(24)).astype(np.uint32))
    return least.reshape(-1, 1 << _BIN_BITS)
