"""The values in photos of more than 8 bits."""

import sys

import numpy as np
from PIL import Image

_OTHER_BYTE = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B"}
_OTHER_BYTE["RGB;16N"] = "RGB;16B" if sys.byteorder == "little" else "RGB;16L"


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def is_deep_colour(image: Image.Image) -> bool:
    """Only until it is loaded."""
    tiles = getattr(image, "tile", [])[:1] if image.format in ("PNG", "TIFF") else []
    return any(_arguments(tile.args)[0] in _OTHER_BYTE for tile in tiles)


def is_deep(image: Image.Image) -> bool:
    return is_deep_grey(image) or is_deep_colour(image)


def deep_values(image: Image.Image, path: str) -> np.ndarray:
    """Pillow keeps the upper byte of 16-bit colour; told the other byte order, the lower."""
    if is_deep_grey(image):
        return np.asarray(image)
    with Image.open(path, formats=("PNG", "TIFF")) as lower:
        for index, tile in enumerate(lower.tile):
            layout, *others = _arguments(tile.args)
            lower.tile[index] = tile._replace(args=(_OTHER_BYTE[layout], *others))
        return np.asarray(image, np.uint16) << 8 | np.asarray(lower)


def _arguments(given: object) -> tuple:
    return given if isinstance(given, tuple) else (given,)
