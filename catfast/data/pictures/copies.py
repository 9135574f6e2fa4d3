"""Finding copies of a picture, also if they were recompressed or resized."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from catfast.data.disk import blocks
from catfast.data.pictures.pixels import Pictures
from catfast.data.pictures.thumbnails import thumbnails

_SIDE = 16
_TREES = 6
_LEAF = 64
_SLICE = 4096
_FAINT = 2
"""In grey levels: a step between neighbouring pixels that compression may make or remove."""
_FEWEST_EDGES = 50
"""Plainer pictures, such as a mark on an even ground, can be alike by coincidence."""
_PHOTO_EDGES = 300
"""With fewer, as handwritten digits have, a copy must be nearer in proportion."""
_SHARED_EDGES = 0.7
_NEARER = 0.3
"""A copy is at most this far away, as a share of the usual distance between similar pictures."""
_MOST_COPIES = 32


def find_copies(sets: Sequence[Pictures]) -> np.ndarray:
    """A number for each picture of each set in turn, which its copies share."""
    number_of: dict[bytes, int] = {}
    numbers: list[int] = []
    small = np.empty((sum(map(len, sets)), _SIDE * _SIDE), np.uint8)
    for block in (block for one in sets for block in blocks(one.pixels)):
        for picture, thumbnail in zip(block, thumbnails(block, _SIDE), strict=True):
            digest = hashlib.sha256(picture.data).digest()[:16]
            numbers.append(number_of.setdefault(digest, len(number_of)))
            small[numbers[-1]] = thumbnail.ravel()
    small = small[: len(number_of)]
    with threadpool_limits(1):  # The products are too small to share.
        pairs = {pair for leaf in _leaves(small) for pair in _copies_among(leaf, small)}
    return _linked(len(small), sorted(pairs))[numbers]


def _leaves(small: np.ndarray) -> Iterator[np.ndarray]:
    """Small sets of similar pictures, so that not every pair need be compared.

    Each tree halves the pictures again and again along random directions. That seldom parts
    two copies, and hardly ever in all the trees.
    """
    count, generator = len(small), np.random.default_rng(0)
    depth = ((count - 1) // _LEAF).bit_length()
    for _ in range(_TREES if depth else 1):
        directions = generator.choice(np.array([-1, 1], np.float32), (_SIDE * _SIDE, depth))
        places = np.concatenate([block @ directions for block in blocks(small, _SLICE)])
        leaves = [np.arange(count)]
        for place in places.T:
            ordered = (leaf[np.argsort(place[leaf], kind="stable")] for leaf in leaves)
            leaves = [half for leaf in ordered for half in np.array_split(leaf, 2)]
        yield from map(np.sort, leaves)


def _copies_among(leaf: np.ndarray, small: np.ndarray) -> Iterator[tuple[float, int, int]]:
    """The squared distance and the positions of each pair."""
    pixels = small[leaf].astype(np.float32)
    # These are whole numbers that float32 holds exactly, so every computer finds the same.
    products = (pixels @ pixels.T).astype(float)
    distances = products.diagonal() + products.diagonal()[:, None] - 2 * products
    usual = np.sort(distances)[:, len(leaf) // 2]
    limits = _NEARER**2 * np.minimum.outer(usual, usual)
    ones, others = np.nonzero(np.triu(distances <= limits, 1))
    if not len(ones):
        return iter(())
    edges = _edges(pixels)
    shared = edges @ edges.T
    amount = np.sqrt(shared[ones, ones] * shared[others, others])
    is_copy = (amount >= _FEWEST_EDGES) & (shared[ones, others] >= _SHARED_EDGES * amount)
    is_copy &= distances[ones, others] <= limits[ones, others] * (amount / _PHOTO_EDGES) ** 2
    ones, others = ones[is_copy], others[is_copy]
    found = distances[ones, others], leaf[ones], leaf[others]
    return zip(*(column.tolist() for column in found), strict=True)


def _edges(pixels: np.ndarray) -> np.ndarray:
    """From -1 to 1 for each two neighbours, so that fine detail counts as much as an outline."""
    square = pixels.reshape(-1, _SIDE, _SIDE)
    steps = np.hstack([np.diff(square, axis=axis).reshape(len(square), -1) for axis in (1, 2)])
    return steps / (np.abs(steps) + _FAINT)


def _linked(count: int, pairs: list[tuple[float, int, int]]) -> np.ndarray:
    """Joins the nearest first, and lets no chain of them grow too large to be split around."""
    most = min(_MOST_COPIES, max(4, count // 10))
    numbers, members = np.arange(count), dict[int, list[int]]()
    for _, *pair in pairs:
        one, other = numbers[pair].tolist()
        joined = members.get(one, [one]) + members.get(other, [other])
        if one != other and len(joined) <= most:
            numbers[joined], members[one] = one, joined
    return numbers
