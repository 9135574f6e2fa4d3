"""Pictures in memory, and their preprocessing for a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from catfast.data.limits import require_memory
from catfast.data.photos import decode_all, to_pixels, to_uint8
from catfast.errors import CatfastError


@dataclass(frozen=True)
class Pictures:
    pixels: np.ndarray
    """uint8 (N, H, W, C), with one or three channels."""
    names: np.ndarray
    """For messages and the report."""
    from_files: bool = False
    """Whether the names are paths, from which the pictures can be read at another size."""

    @classmethod
    def from_array(cls, array: np.ndarray, source: str) -> "Pictures":
        """From (N, H, W), (N, H, W, C) or (N, C, H, W), of any number type."""
        if array.ndim == 3:
            array = array[..., None]
        elif array.ndim == 4 and array.shape[3] > 4:
            array = array.transpose(0, 2, 3, 1)
        usable = array.ndim == 4 and array.shape[3] in (1, 3, 4) and min(array.shape[1:]) > 0
        if not usable or array.dtype.kind not in "buif":
            raise CatfastError(
                f"{source}: an array of {array.dtype} with shape {array.shape} does not hold "
                "pictures. Use numbers shaped (pictures, height, width, 1 or 3 channels)."
            )
        try:
            pixels = np.ascontiguousarray(to_uint8(array))
        except ValueError as error:
            raise CatfastError(f"{source}: {error}. Use pixels that are not normalised.") from None
        if pixels.shape[3] == 4:
            pixels = _resize(pixels, pixels.shape[1:3])
        return cls(pixels, np.array([f"{source}:{i}" for i in range(len(pixels))], dtype=object))

    def __len__(self) -> int:
        return len(self.pixels)

    def take(self, rows: np.ndarray) -> "Pictures":
        return Pictures(self.pixels[rows], self.names[rows], self.from_files)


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

    def transform(self, pictures: Pictures, notify: Callable[[str], None]) -> np.ndarray:
        pixels = pictures.pixels
        if pixels.shape[1:3] != self.size and pictures.from_files:
            pixels, unreadable = read_photos(pictures.names.tolist(), self.size)
            for path, reason in unreadable.items():
                raise CatfastError(f"{path} changed during the run: {reason}. Run it again.")
        elif pixels.shape[1:3] != self.size:
            pixels = _resize(pixels, self.size)
        if pixels.shape[3] == self.channels:
            return pixels
        if self.channels == 3:
            return pixels.repeat(3, axis=3)
        strip = Image.fromarray(pixels.reshape(-1, self.width, 3))
        return np.array(strip.convert("L")).reshape(-1, *self.shape)


def read_photos(paths: Sequence[str], size: tuple[int, int]) -> tuple[np.ndarray, dict[str, str]]:
    """The pixels of the photos that can be read, and the reason for each that cannot."""
    pixels = _allocate(len(paths), size)
    unreadable = {}
    count = 0
    for path, photo in decode_all(paths, size):
        if isinstance(photo, str):
            unreadable[path] = photo
        else:
            pixels[count] = photo
            count += 1
    return pixels[:count], unreadable


def _resize(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    resized = _allocate(len(pixels), size)
    for index, picture in enumerate(pixels[..., 0] if pixels.shape[3] == 1 else pixels):
        resized[index] = to_pixels(Image.fromarray(picture), size)
    return resized


def _allocate(count: int, size: tuple[int, int]) -> np.ndarray:
    require_memory(
        count * size[0] * size[1] * 3,
        f"{count:,} pictures of {size[1]} x {size[0]}",
        "Use fewer pictures or a smaller --image-size.",
    )
    return np.empty((count, *size, 3), np.uint8)
