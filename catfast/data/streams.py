"""Unlabelled inputs, a batch at a time, so that prediction runs in constant memory."""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace
from itertools import groupby, islice
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from catfast.data import arrays
from catfast.data.budget import Budget
from catfast.data.examples import Skipped
from catfast.data.folders import find_photos
from catfast.data.options import ReadOptions
from catfast.data.photos import decode_all, is_photo, to_pixels
from catfast.data.pictures import ImagePreprocessing, Pictures
from catfast.data.sources import TABLE_SUFFIXES, existing, matching, wrong_kind
from catfast.errors import CatfastError

if TYPE_CHECKING:
    from catfast.data.tables.coding import TablePreprocessing
    from catfast.data.tables.table import Table

_VALUES_PER_BATCH = 1 << 21


def stream_pictures(
    inputs: Any, preprocessing: ImagePreprocessing, budget: Budget
) -> Iterator[Pictures | Skipped]:
    """From paths, PIL images and arrays: one, or an iterable of them."""
    single = isinstance(inputs, str | PathLike | Image.Image) or hasattr(inputs, "ndim")
    if hasattr(inputs, "columns"):
        raise wrong_kind(preprocessing, "a DataFrame")
    if single and getattr(inputs, "ndim", 0) == 1:  # A Series or an array of paths.
        single = False
    items = (_expanded(item, preprocessing, budget) for item in ([inputs] if single else inputs))
    length = max(1, _VALUES_PER_BATCH // (3 * preprocessing.height * preprocessing.width))
    for are_photos, group in groupby(
        (item for expanded in items for item in expanded), lambda item: isinstance(item, str)
    ):
        if are_photos:
            yield from _decoded(group, preprocessing.size, length)
        else:
            yield from (_in_memory(item, preprocessing, budget) for item in group)


def stream_tables(
    inputs: Any, preprocessing: "TablePreprocessing", options: ReadOptions
) -> Iterator["Table"]:
    """From a path, a list of paths, a DataFrame or rows of values."""
    from catfast.data.tables.reading import read_batches

    if isinstance(inputs, str | PathLike):
        inputs = [inputs]
    are_paths = isinstance(inputs, list | tuple) and all(
        isinstance(item, str | PathLike) for item in inputs
    )
    options = replace(options, fitted=preprocessing)
    for source in [existing(item) for item in inputs] if are_paths else [inputs]:
        if isinstance(source, Path) and (source.is_dir() or is_photo(source.name)):
            raise wrong_kind(preprocessing, source)
        tables = (
            _from_array_file(source, options.memory_budget)
            if _is_array_file(source)
            else read_batches(source, options)
        )
        for table in tables:
            aligned = matching(preprocessing, table, str(source) if are_paths else "the input")
            yield from aligned.slices(max(256, 2 * _VALUES_PER_BATCH // preprocessing.shape[0]))


def _expanded(item: Any, preprocessing: ImagePreprocessing, budget: Budget) -> Iterable[Any]:
    """Photos' paths as strings, and anything else as it is."""
    if not isinstance(item, str | PathLike):
        return [item]
    path = existing(item)
    if path.is_dir():
        if not any(find_photos(path)):
            raise CatfastError(f"{path} holds no photos. Check the path.")
        return find_photos(path)
    if _is_array_file(path):
        return (matching(preprocessing, part, str(path)) for part in _from_array_file(path, budget))
    if path.suffix.lower() in TABLE_SUFFIXES:
        raise wrong_kind(preprocessing, path)
    return [str(path)]


def _decoded(
    paths: Iterable[str], size: tuple[int, int], length: int
) -> Iterator[Pictures | Skipped]:
    photos = decode_all(paths, size)
    while batch := list(islice(photos, length)):
        yield from (Skipped(path, photo) for path, photo in batch if isinstance(photo, str))
        if read := [(path, photo) for path, photo in batch if not isinstance(photo, str)]:
            names, pixels = zip(*read, strict=True)
            yield Pictures(np.stack(pixels), np.array(names, dtype=object))


def _in_memory(item: Any, preprocessing: ImagePreprocessing, budget: Budget) -> Pictures:
    if isinstance(item, Pictures):
        return item
    array = (
        to_pixels(item, preprocessing.size) if isinstance(item, Image.Image) else np.asarray(item)
    )
    is_colour = array.ndim == 3 and (
        array.shape[2] in (1, 3, 4) or (array.shape[0] == 3 and preprocessing.channels == 3)
    )
    batch = array[None] if array.ndim in (0, 2) or is_colour else array
    return Pictures.from_array(batch, "the input", copy(budget))


def _is_array_file(source: Any) -> bool:
    return isinstance(source, Path) and source.suffix.lower() in arrays.SUFFIXES


def _from_array_file(path: Path, budget: Budget) -> Iterator[Any]:
    """Each part has the whole budget, since the one before it is no longer held."""
    return (arrays.read_inputs(path, part, copy(budget)) for part in arrays.array_parts(path))
