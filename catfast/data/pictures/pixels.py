"""Pictures, in memory or on disk."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from catfast.data.budget import Budget
from catfast.data.disk import BLOCK_BYTES, Pixels, blocks
from catfast.data.pictures.levels import EIGHT_BITS, Levels, find_extremes, refuse_normalised
from catfast.data.pictures.photos import decode_all, to_pixels
from catfast.data.protocol import IMAGE
from catfast.errors import CatfastError


@dataclass(frozen=True)
class Pictures:
    pixels: Pixels
    """uint8 (N, H, W, C), with one or three channels."""
    names: np.ndarray
    """For messages and the report."""
    budget: Budget
    """Also for what is made from them."""
    from_files: bool = False
    """Whether the names are paths, from which the pictures can be read at another size."""
    levels: Levels = EIGHT_BITS
    """How they were brought to 8 bits."""
    groups: np.ndarray | None = None
    """From a list of the photos: whose each one is, as text or None."""
    times: np.ndarray | None = None
    """From such a list: numbers that rise with time."""

    input_kind: ClassVar[str] = IMAGE

    @classmethod
    def numbered(cls, pixels: Pixels, source: str, budget: Budget) -> "Pictures":
        names = np.array([f"{source}:{i}" for i in range(len(pixels))], dtype=object)
        return cls(pixels, names, budget)

    @classmethod
    def from_array(
        cls, array: Any, source: str, budget: Budget, levels: Levels | None
    ) -> "Pictures":
        """From (N, H, W), (N, H, W, C) or (N, C, H, W), of any number type.

        `array` may lie in a file: it is only asked for `blocks`. `levels` are those of the model
        that the pictures are for; None measures them.
        """
        shape = (len(array), *_channels_last(np.empty((0, *array.shape[1:]))).shape[1:])
        usable = len(shape) == 4 and shape[3] in (1, 3, 4) and min(shape[1:]) > 0
        if not usable or array.dtype.kind not in "buif":
            raise CatfastError(
                f"{source}: an array of {array.dtype} with shape {array.shape} does not hold "
                "pictures. Use numbers shaped (pictures, height, width, 1 or 3 channels)."
            )

        stored = (*shape[:3], min(shape[3], 3))
        is_ready = isinstance(array, np.ndarray) and (array.dtype, array.shape) == ("u1", stored)
        if is_ready and budget.grants(array.size):
            return cls.numbered(np.ascontiguousarray(array), source, budget)

        def converted() -> Iterator[np.ndarray]:
            # Only now, so that data for which there is no room is refused before it is read.
            nonlocal levels
            try:
                levels = _settled(levels, array, budget)
                for block in _small_blocks(array, budget):
                    pixels = levels.to_uint8(_channels_last(block))
                    yield resize(pixels, (shape[1], shape[2])) if shape[3] == 4 else pixels
            except ValueError as error:
                raise CatfastError(
                    f"{source}: {error}. Use pixels that are not normalised."
                ) from None

        pictures = cls.numbered(budget.store(converted(), stored), source, budget)
        return replace(pictures, levels=levels or EIGHT_BITS)

    def __len__(self) -> int:
        return len(self.pixels)

    def take(self, rows: np.ndarray) -> "Pictures":
        groups, times = (None if each is None else each[rows] for each in (self.groups, self.times))
        pixels, names = self.pixels[rows], self.names[rows]
        return replace(self, pixels=pixels, names=names, groups=groups, times=times)


def read_photos(
    paths: Sequence[str], size: tuple[int, int], levels: Levels, budget: Budget
) -> tuple[Pixels, dict[str, str]]:
    """The pixels of the photos that can be read, and the reason for each that cannot."""
    unreadable = {}

    def decoded() -> Iterator[np.ndarray]:
        for path, photo in decode_all(paths, size, levels):
            if isinstance(photo, str):
                unreadable[path] = photo
            else:
                yield photo[None]

    return budget.store(decoded(), (len(paths), *size, 3)), unreadable


def _settled(levels: Levels | None, array: Any, budget: Budget) -> Levels:
    if array.dtype == np.uint8 or not len(array):
        return EIGHT_BITS
    if levels:
        return Levels.guess(_small_blocks(array, budget)) if levels.guessed else levels
    colours = (_channels_last(block)[..., :3] for block in _small_blocks(array, budget))
    extremes = np.concatenate([find_extremes(block) for block in colours])
    refuse_normalised(extremes)
    return Levels.fit(extremes)


def _channels_last(array: np.ndarray) -> np.ndarray:
    if array.ndim == 3:
        return array[..., None]
    return array.transpose(0, 2, 3, 1) if array.ndim == 4 and array.shape[3] > 4 else array


def _small_blocks(array: Any, budget: Budget) -> Iterator[np.ndarray]:
    """HDF5 unpacks a chunk for every read that touches it, so reads take whole ones that fit."""
    length = None
    if chunks := getattr(array, "chunks", None):
        row = array.nbytes // max(1, len(array)) or 1
        most = max(2 * BLOCK_BYTES, budget.size / 4) / row
        length = math.ceil(min(chunks[0] * (1 + BLOCK_BYTES // (chunks[0] * row)), most))
    return (block for read in blocks(array, length) for block in blocks(read))


def resize(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    resized = np.empty((len(pixels), *size, 3), np.uint8)
    for index, picture in enumerate(pixels[..., 0] if pixels.shape[3] == 1 else pixels):
        resized[index] = to_pixels(Image.fromarray(picture), size)
    return resized
