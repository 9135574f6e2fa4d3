"""Finding pictures with identical pixels."""

import hashlib
from collections.abc import Sequence

import numpy as np

from catfast.data.photos import decode
from catfast.data.pictures import Pictures

_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
_LOSSLESS_SUFFIXES = (".png", ".bmp", ".tif", ".tiff", ".webp")
_NEAR = 2
"""In grey levels: how far decoding at reduced size may move the mean of a quarter of a photo."""


def identity_groups(sets: Sequence[Pictures]) -> np.ndarray:
    """A number for each picture of each set in turn, which identical pictures share."""
    pixels = [picture for pictures in sets for picture in pictures.pixels]
    paths = [name if one.from_files else "" for one in sets for name in one.names]
    # JPEG's short cut gives slightly other pixels than those of a lossless copy of the same photo.
    for index in _jpegs_near_a_lossless_photo(paths, pixels):
        height, width, _ = pixels[index].shape
        if not isinstance(exact := decode(paths[index], (height, width), exact=True), str):
            pixels[index] = exact
    digests = b"".join(hashlib.sha256(picture.data).digest()[:16] for picture in pixels)
    return np.unique(np.frombuffer(digests, "S16"), return_inverse=True)[1]


def _jpegs_near_a_lossless_photo(paths: list[str], pixels: list[np.ndarray]) -> list[int]:
    jpegs, lossless = (
        [index for index, path in enumerate(paths) if path.lower().endswith(suffixes)]
        for suffixes in (_JPEG_SUFFIXES, _LOSSLESS_SUFFIXES)
    )
    if not jpegs or not lossless or min(pixels[jpegs[0]].shape[:2]) < 2:
        return []
    known = np.array([_quarter_means(pixels[index]) for index in lossless])
    known = known[known[:, 0].argsort()]
    firsts = known[:, 0].copy()

    def is_near(means: np.ndarray) -> bool:
        start, end = firsts.searchsorted([means[0] - _NEAR, means[0] + _NEAR])
        return bool((np.abs(known[start:end] - means).max(axis=1) < _NEAR).any())

    return [index for index in jpegs if is_near(_quarter_means(pixels[index]))]


def _quarter_means(picture: np.ndarray) -> np.ndarray:
    height, width = picture.shape[0] // 2, picture.shape[1] // 2
    halves = picture[: 2 * height, : 2 * width].reshape(2, height, -1).mean(axis=1)
    return halves.reshape(4, width, 3).mean(axis=1).ravel()
