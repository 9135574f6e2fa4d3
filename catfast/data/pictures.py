"""Pictures, in memory or on disk, and their preprocessing for a model."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from catfast.data.budget import Budget
from catfast.data.disk import BLOCK_BYTES, Pixels, blocks
from catfast.data.photos import decode_all, to_pixels, to_uint8, white_level
from catfast.errors import CatfastError


@dataclass(frozen=True)
class Pictures:
    pixels: Pixels
    """uint8 (N, H, W, C), with one or three channels."""
    names: np.ndarray
    """For messages and the report."""
    from_files: bool = False
    """Whether the names are paths, from which the pictures can be read at another size."""
    budget: Budget = field(default_factory=Budget)
    """Also for what is made from them."""

    @classmethod
    def numbered(cls, pixels: Pixels, source: str, budget: Budget) -> "Pictures":
        names = np.array([f"{source}:{i}" for i in range(len(pixels))], dtype=object)
        return cls(pixels, names, budget=budget)

    @classmethod
    def from_array(cls, array: Any, source: str, budget: Budget) -> "Pictures":
        """From (N, H, W), (N, H, W, C) or (N, C, H, W), of any number type.

        `array` may lie in a file: it is only asked for `blocks`.
        """
        shape = (len(array), *_channels_last(np.empty((0, *array.shape[1:]))).shape[1:])
        usable = len(shape) == 4 and shape[3] in (1, 3, 4) and min(shape[1:]) > 0
        if not usable or array.dtype.kind not in "buif":
            raise CatfastError(
                f"{source}: an array of {array.dtype} with shape {array.shape} does not hold "
                "pictures. Use numbers shaped (pictures, height, width, 1 or 3 channels)."
            )

        def converted() -> Iterator[np.ndarray]:
            try:
                is_scaled = array.dtype == np.uint8 or not len(array)
                top = 255 if is_scaled else white_level(_small_blocks(array, budget))
            except ValueError as error:
                raise CatfastError(
                    f"{source}: {error}. Use pixels that are not normalised."
                ) from None
            for block in _small_blocks(array, budget):
                pixels = to_uint8(_channels_last(block), top)
                yield _resize(pixels, (shape[1], shape[2])) if shape[3] == 4 else pixels

        stored = (*shape[:3], min(shape[3], 3))
        is_ready = isinstance(array, np.ndarray) and (array.dtype, array.shape) == ("u1", stored)
        if is_ready and budget.grants(array.size):
            return cls.numbered(np.ascontiguousarray(array), source, budget)
        return cls.numbered(budget.store(converted(), stored), source, budget)

    def __len__(self) -> int:
        return len(self.pixels)

    def take(self, rows: np.ndarray) -> "Pictures":
        return replace(self, pixels=self.pixels[rows], names=self.names[rows])


@dataclass(frozen=True)
class ImagePreprocessing:
    """Brings any picture to the size and the channels that a model was trained on."""

    height: int
    width: int
    channels: int

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def shape(self) -> tuple[int, ...]:
        return self.height, self.width, self.channels

    def transform(self, pictures: Pictures, notify: Callable[[str], None]) -> Pixels:
        pixels, budget = pictures.pixels, pictures.budget
        if pixels.shape[1:3] != self.size and pictures.from_files:
            pixels, unreadable = read_photos(pictures.names.tolist(), self.size, budget)
            for path, reason in unreadable.items():
                raise CatfastError(f"{path} changed during the run: {reason}. Run it again.")
        if pixels.shape[1:] == self.shape:
            return pixels
        length = 1 + BLOCK_BYTES // max(math.prod(self.shape), math.prod(pixels.shape[1:]))
        return budget.store(map(self._fitted, blocks(pixels, length)), (len(pixels), *self.shape))

    def _fitted(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.shape[1:3] != self.size:
            pixels = _resize(pixels, self.size)
        if pixels.shape[3] == self.channels:
            return pixels
        if self.channels == 3:
            return pixels.repeat(3, axis=3)
        strip = Image.fromarray(pixels.reshape(-1, self.width, 3))
        return np.array(strip.convert("L")).reshape(-1, *self.shape)


def read_photos(
    paths: Sequence[str], size: tuple[int, int], budget: Budget
) -> tuple[Pixels, dict[str, str]]:
    """The pixels of the photos that can be read, and the reason for each that cannot."""
    unreadable = {}

    def decoded() -> Iterator[np.ndarray]:
        for path, photo in decode_all(paths, size):
            if isinstance(photo, str):
                unreadable[path] = photo
            else:
                yield photo[None]

    return budget.store(decoded(), (len(paths), *size, 3)), unreadable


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


def _resize(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    resized = np.empty((len(pixels), *size, 3), np.uint8)
    for index, picture in enumerate(pixels[..., 0] if pixels.shape[3] == 1 else pixels):
        resized[index] = to_pixels(Image.fromarray(picture), size)
    return resized
