"""Unlabelled pictures, a batch at a time, so that prediction runs in constant memory."""

import math
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import groupby, islice
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from catfast.data.arrays import is_array_file, read_inputs
from catfast.data.examples import Skipped
from catfast.data.options import ReadOptions
from catfast.data.pictures.folders import find_photos
from catfast.data.pictures.photos import decode_all, to_pixels
from catfast.data.pictures.pixels import Pictures
from catfast.data.sources import existing
from catfast.data.tables.formats import is_table
from catfast.errors import CatfastError

if TYPE_CHECKING:
    from catfast.data.pictures.preprocessing import ImagePreprocessing

_VALUES_PER_BATCH = 1 << 21


def stream_pictures(
    inputs: Any, fitted: "ImagePreprocessing", options: ReadOptions
) -> Iterator[Pictures | Skipped]:
    """From paths, PIL images and arrays: one, or an iterable of them."""
    single = isinstance(inputs, str | PathLike | Image.Image) or hasattr(inputs, "ndim")
    if hasattr(inputs, "columns"):
        raise fitted.refusal("a DataFrame")
    if single and getattr(inputs, "ndim", 0) == 1:  # A Series or an array of paths.
        single = False
    items = (_expanded(item, fitted, options) for item in ([inputs] if single else inputs))
    length = max(1, _VALUES_PER_BATCH // (3 * math.prod(_size(fitted))))
    for are_photos, group in groupby(
        (item for expanded in items for item in expanded), lambda item: isinstance(item, str)
    ):
        if are_photos:
            yield from _decoded(group, fitted, length, options)
        else:
            yield from (_in_memory(item, fitted, options) for item in group)


def _expanded(item: Any, fitted: "ImagePreprocessing", options: ReadOptions) -> Iterable[Any]:
    """Photos' paths as strings, and anything else as it is."""
    if not isinstance(item, str | PathLike):
        return [item]
    path = existing(item)
    if path.is_dir():
        if not any(find_photos(path)):
            raise CatfastError(f"{path} holds no photos. Check the path.")
        return find_photos(path)
    if is_array_file(path):
        return (fitted.match(part, path) for part in read_inputs(path, options))
    if is_table(path.name):
        raise fitted.refusal(path)
    return [str(path)]


def _decoded(
    paths: Iterable[str], fitted: "ImagePreprocessing", length: int, options: ReadOptions
) -> Iterator[Pictures | Skipped]:
    photos = decode_all(paths, _size(fitted), fitted.levels)
    while batch := list(islice(photos, length)):
        yield from (Skipped(path, photo) for path, photo in batch if isinstance(photo, str))
        if read := [(path, photo) for path, photo in batch if not isinstance(photo, str)]:
            names, pixels = zip(*read, strict=True)
            yield Pictures(
                np.stack(pixels), np.array(names, object), options.budget, from_files=True
            )


def _in_memory(item: Any, fitted: "ImagePreprocessing", options: ReadOptions) -> Pictures:
    if isinstance(item, Pictures):
        return item
    if isinstance(item, Image.Image):
        item = to_pixels(item, _size(fitted), fitted.levels)
    array = np.asarray(item)
    is_colour = array.ndim == 3 and (
        array.shape[2] in (1, 3, 4) or (array.shape[0] == 3 and fitted.shape[2] == 3)
    )
    batch = array[None] if array.ndim in (0, 2) or is_colour else array
    return Pictures.from_array(batch, "the input", copy(options.budget), fitted.levels)


def _size(fitted: "ImagePreprocessing") -> tuple[int, int]:
    return fitted.shape[0], fitted.shape[1]
