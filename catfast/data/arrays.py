"""HDF5 and npz files, and arrays in memory."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from catfast.data.array_files import ArrayFile, open_arrays
from catfast.data.examples import Examples, Inputs, part_named
from catfast.data.options import ReadOptions
from catfast.data.pictures.photos import is_photo
from catfast.data.pictures.pixels import Pictures
from catfast.data.protocol import IMAGE
from catfast.data.text import Coded, as_text, words
from catfast.errors import CatfastError, listing

SUFFIXES = (".h5", ".hdf5", ".hdf", ".npz")
# In order of precedence: "data/labels" holds labels.
_ROLE_WORDS = {
    "classes": {"classes", "classnames"},
    "labels": {"y", "label", "labels", "target", "targets"},
    "inputs": {"x", "image", "images", "img", "imgs", "data", "features", "inputs"},
}
_NAMED_CLASSES = {"class", "classes", "category", *_ROLE_WORDS["labels"]}
_UNNAMED = {"arr_0": "inputs", "arr_1": "labels"}


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def array_parts(path: Path) -> list[str | None]:
    """The parts that the file's keys name; None stands for keys such as plain x and y."""
    with open_arrays(path) as file:
        keys = list(file.sizes)
    for key, cause in file.elsewhere.items():
        if _role(key) or part_named(key):
            raise CatfastError(f"{path}: {key!r} {cause}. Store the array in the file itself.")
    return list(dict.fromkeys(part_named(key) for key in keys if _role(key) == "inputs")) or [None]


def read_arrays(path: Path, part: str | None, options: ReadOptions) -> Examples:
    with open_arrays(path) as file:
        keys = list(file.sizes)
        inputs_key = _find(path, keys, "inputs", part)
        labels = file.load(_find(path, keys, "labels", part))
        inputs, source = _inputs(file, inputs_key, options)
        names = {key: file.load(key) for key in keys if _role(key) == "classes"}
    if "names" in names and names["names"].shape == getattr(inputs, "shape", ())[1:]:
        del names["names"]  # One for each column.
    classes = next(iter(names.values())) if len(names) == 1 else None
    return from_arrays(inputs, labels, source, options, classes)


def read_inputs(path: Path, options: ReadOptions) -> Iterator[Inputs]:
    """Each part has the whole budget, since the one before it is no longer held."""
    for part in array_parts(path):
        own = replace(options, budget=copy(options.budget))
        with open_arrays(path) as file:
            inputs, source = _inputs(file, _find(path, list(file.sizes), "inputs", part), own)
        yield _as_inputs(inputs, source, own)


def _inputs(file: ArrayFile, key: str, options: ReadOptions) -> tuple[Pictures | np.ndarray, str]:
    """The whole array, unless it holds pictures beyond the budget, and its name for messages."""
    budget = options.budget
    several = sum(_role(other) == "inputs" for other in file.sizes) > 1
    source = f"{file.path}[{key}]" if several else str(file.path)
    array = None if budget.has_room(file.sizes[key]) else file.unread(key)
    if array is None or len(array.shape) < 3:
        return file.load(key), source
    pixels = file.in_place(key)
    if pixels is not None and not budget.grants(file.sizes[key]):
        return Pictures.numbered(pixels, source, budget), source
    return _as_pictures(array, source, options), source


def from_arrays(
    inputs: Any, labels: Any, source: str, options: ReadOptions, classes: Any = None
) -> Examples:
    """`classes` names the labels 0, 1 and so on."""
    examples = _as_inputs(inputs, source, options)
    labels = np.asarray(labels)
    if labels.ndim == 2 and 1 in labels.shape:
        labels = labels.ravel()
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.ndim != 1 or len(labels) != len(examples) or not len(labels):
        raise CatfastError(
            f"{source} has {len(examples):,} examples, but its labels have shape {labels.shape}. "
            "It needs some examples, and one label for each."
        )
    coded = Coded.of(labels)
    if labels.dtype.kind in "fO" and {"nan", "None", "<NA>"} & set(coded.values):
        raise CatfastError(f"{source}: some labels are missing. Remove those examples.")
    if classes is not None and len(classes := np.ravel(classes)) < len(labels):
        names = {str(index): as_text(name) for index, name in enumerate(classes.tolist())}
        if set(coded.values) <= set(names):
            coded = Coded.merging([names[value] for value in coded.values], coded.codes)
    return Examples(source, examples, coded)


def _as_inputs(inputs: Any, source: str, options: ReadOptions) -> Inputs:
    """Texts or two dimensions make a table, more make pictures."""
    if isinstance(inputs, Pictures):
        return inputs
    if _are_texts(inputs):
        inputs = np.fromiter(inputs, object)[:, None]
    if np.ndim(inputs) != 2:
        return _as_pictures(np.atleast_1d(inputs), source, options)
    from catfast.data.tables.frames import from_frame

    return from_frame(inputs, source)


def _are_texts(inputs: Any) -> bool:
    is_column = isinstance(inputs, list | tuple) or len(getattr(inputs, "shape", ())) == 1
    return is_column and any(isinstance(each, str) and not is_photo(each) for each in inputs)


def _as_pictures(array: Any, source: str, options: ReadOptions) -> Pictures:
    fitted = options.fitted_to(IMAGE)
    return Pictures.from_array(array, source, options.budget, fitted and fitted.levels)


def _role(key: str) -> str | None:
    found = set(words(key.rpartition("/")[2]))
    if "names" in found:  # Features, columns and files have names too.
        others = {word for word in found - {"names", "set", "list"} if not part_named(word)}
        return "classes" if not others or others & _NAMED_CLASSES else None
    found = set(words(key))
    return next((role for role, known in _ROLE_WORDS.items() if found & known), _UNNAMED.get(key))


def _find(path: Path, keys: list[str], role: str, part: str | None) -> str:
    matches = [key for key in keys if _role(key) == role and part_named(key) == part]
    if len(matches) == 1:
        return matches[0]
    wanted = ("" if part is None else f"{part}_") + ("x" if role == "inputs" else "y")
    raise CatfastError(
        f"{path} has {'several keys' if matches else 'no key'} for the {role}; its keys are: "
        f"{listing(keys) or 'none'}. Store the {role} under {wanted!r} alone."
    )
