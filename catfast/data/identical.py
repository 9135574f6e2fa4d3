"""Finding pictures with identical pixels."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from catfast.data.disk import blocks
from catfast.data.photos import decode
from catfast.data.pictures import Pictures

_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
_LOSSLESS_SUFFIXES = (".png", ".bmp", ".tif", ".tiff", ".webp")
_NEAR = 2
"""In grey levels: how far decoding at reduced size may move the mean of a quarter of a photo."""


def identity_groups(sets: Sequence[Pictures]) -> np.ndarray:
    """A number for each picture of each set in turn, which identical pictures share."""
    paths = [name if one.from_files else "" for one in sets for name in one.names]
    digests = np.fromiter(map(_digest, _each_picture(sets)), "S16", len(paths))
    # JPEG's short cut gives slightly other pixels than those of a lossless copy of the same photo.
    for index in _jpegs_near_a_lossless_photo(paths, sets):
        if not isinstance(exact := decode(paths[index], _photo_size(sets), exact=True), str):
            digests[index] = _digest(exact)
    return np.unique(digests, return_inverse=True)[1]


def _each_picture(sets: Sequence[Pictures]) -> Iterator[np.ndarray]:
    return (picture for one in sets for block in blocks(one.pixels) for picture in block)


def _digest(picture: np.ndarray) -> bytes:
    return hashlib.sha256(picture.data).digest()[:16]


def _photo_size(sets: Sequence[Pictures]) -> tuple[int, int]:
    return next((one.pixels.shape[1], one.pixels.shape[2]) for one in sets if one.from_files)


def _jpegs_near_a_lossless_photo(paths: list[str], sets: Sequence[Pictures]) -> list[int]:
    jpegs, lossless = (
        np.array([path.lower().endswith(suffixes) for path in paths])
        for suffixes in (_JPEG_SUFFIXES, _LOSSLESS_SUFFIXES)
    )
    if not jpegs.any() or not lossless.any() or min(_photo_size(sets)) < 2:
        return []
    from scipy.spatial import KDTree

    means = np.empty((len(paths), 12))
    for index, picture in compress(enumerate(_each_picture(sets)), jpegs | lossless):
        means[index] = _quarter_means(picture)
    known = KDTree(np.unique(means[lossless], axis=0))
    distances, _ = known.query(means[jpegs], p=np.inf, distance_upper_bound=_NEAR)
    return np.flatnonzero(jpegs)[distances < _NEAR].tolist()


def _quarter_means(picture: np.ndarray) -> np.ndarray:
    height, width = picture.shape[0] // 2, picture.shape[1] // 2
    halves = picture[: 2 * height, : 2 * width].reshape(2, height, -1).mean(axis=1)
    return halves.reshape(4, width, 3).mean(axis=1).ravel()
