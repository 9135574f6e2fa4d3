"""Unlabelled rows, a batch at a time, so that prediction runs in constant memory."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from catfast.data.arrays import is_array_file, read_inputs
from catfast.data.options import ReadOptions
from catfast.data.pictures.photos import is_photo
from catfast.data.sources import existing
from catfast.data.tables.formats import is_table, may_be_lines
from catfast.data.tables.reading import read_batches
from catfast.data.tables.table import Table
from catfast.errors import CatfastError, listing

_VALUES_PER_BATCH = 1 << 22
_CELLS_OF_SPARSE_COLUMNS = 64


def stream_tables(inputs: Any, fitted: Any, options: ReadOptions) -> Iterator[Table]:
    """From paths, a DataFrame, a dict of columns, or one row or several, as values or dicts."""
    width = len(set(fitted.source_columns) - {fitted.label})
    if isinstance(inputs, str | PathLike):
        if fitted.only_text and not os.path.exists(os.path.expanduser(inputs)):
            raise CatfastError(
                f"{listing([inputs])} does not exist. Check the path or, if it is a message, put "
                "it in a list."
            )
        inputs = [Path(inputs)]
    elif fitted.only_text and _are_texts(inputs, fitted.only_text):
        inputs = {fitted.only_text: np.asarray(inputs, object)}
    are_paths = _are_paths(inputs, width)
    options = replace(options, fitted=fitted)
    length = max(256, _VALUES_PER_BATCH // (fitted.dense_width + _CELLS_OF_SPARSE_COLUMNS))
    for source in [existing(item) for item in inputs] if are_paths else [_as_table(inputs, width)]:
        if isinstance(source, Path) and (source.is_dir() or is_photo(source.name)):
            raise fitted.refusal(source)
        if are_paths and is_array_file(source):
            tables = read_inputs(source, options)
        else:
            as_lines = bool(are_paths and fitted.only_text and may_be_lines(source))
            tables = read_batches(source, options, as_lines)
        for table in tables:
            matched = fitted.match(table, source if are_paths else "the input")
            yield from matched.slices(length)


def _are_texts(inputs: Any, name: str) -> bool:
    """Messages never name files, since anyone may have written them."""
    if isinstance(inputs, list | tuple):
        others = PathLike, Mapping, list, tuple, np.ndarray
        return not any(isinstance(item, others) for item in inputs)
    is_row = hasattr(inputs, "iloc") and name in inputs.index
    return len(getattr(inputs, "shape", ())) == 1 and not is_row


def _are_paths(inputs: Any, width: int) -> bool:
    """Rather than one row of text, which has the model's width and names no file."""
    if not isinstance(inputs, list | tuple):
        return False
    if not all(isinstance(item, str | PathLike) for item in inputs):
        return False
    names_file = (isinstance(i, PathLike) or is_table(i) or os.path.isfile(i) for i in inputs)
    return width < 2 or len(inputs) != width or any(names_file)


def _as_table(inputs: Any, width: int) -> Any:
    """As `from_frame` takes it. Plain values are one row, unless the model has one column."""
    is_list = isinstance(inputs, list | tuple)
    is_flat = not any(map(np.ndim, inputs[:1])) if is_list else getattr(inputs, "ndim", 2) == 1
    if is_list and all(isinstance(row, Mapping) for row in inputs):
        names = dict.fromkeys(name for row in inputs for name in row)
        return {name: [row.get(name) for row in inputs] for name in names}
    if is_flat and hasattr(inputs, "iloc") and inputs.index.inferred_type == "string":
        inputs = inputs.to_dict()
    if isinstance(inputs, Mapping):
        is_one_row = not all(map(np.ndim, inputs.values()))
        return {name: [cell] for name, cell in inputs.items()} if is_one_row else inputs
    if is_flat:
        values = np.asarray(inputs, object)
        return values[:, None] if width == 1 else values[None]
    return inputs
