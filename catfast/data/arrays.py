"""HDF5 and npz files, and arrays in memory."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from catfast.data.array_files import ArrayFile, open_arrays
from catfast.data.budget import Budget
from catfast.data.examples import Examples, part_named
from catfast.data.pictures import Pictures
from catfast.data.text import Coded, as_text, words
from catfast.errors import CatfastError, listing

if TYPE_CHECKING:
    from catfast.data.tables.table import Table

SUFFIXES = (".h5", ".hdf5", ".hdf", ".npz")
# In order of precedence: "data/labels" holds labels, and "label_names" does not.
_ROLE_WORDS = {
    "classes": {"classes", "names", "classnames"},
    "labels": {"y", "label", "labels", "target", "targets"},
    "inputs": {"x", "image", "images", "img", "imgs", "data", "features", "inputs"},
}
_UNNAMED = {"arr_0": "inputs", "arr_1": "labels"}


def array_parts(path: Path) -> list[str | None]:
    """The parts that the file's keys name; None stands for keys such as plain x and y."""
    with open_arrays(path) as file:
        keys = list(file.sizes)
    return list(dict.fromkeys(part_named(key) for key in keys if _role(key) == "inputs")) or [None]


def read_arrays(path: Path, part: str | None, budget: Budget) -> Examples:
    with open_arrays(path) as file:
        keys = list(file.sizes)
        inputs_key = _find(path, keys, "inputs", part)
        labels = file.load(_find(path, keys, "labels", part))
        names = [key for key in keys if _role(key) == "classes"]
        classes = file.load(names[0]) if len(names) == 1 else None
        source = _source(path, keys, inputs_key)
        inputs = _inputs(file, inputs_key, source, budget)
    return from_arrays(inputs, labels, source, budget, classes)


def read_inputs(path: Path, part: str | None, budget: Budget) -> "Pictures | Table":
    with open_arrays(path) as file:
        key = _find(path, list(file.sizes), "inputs", part)
        source = _source(path, list(file.sizes), key)
        inputs = _inputs(file, key, source, budget)
    return as_inputs(inputs, source, budget)


def _inputs(file: ArrayFile, key: str, source: str, budget: Budget) -> Pictures | np.ndarray:
    """The whole array, unless it holds pictures beyond the budget."""
    array = None if budget.has_room(file.sizes[key]) else file.unread(key)
    if array is None or len(array.shape) < 3:
        return file.load(key)
    pixels = file.in_place(key)
    if pixels is not None and not budget.grants(file.sizes[key]):
        return Pictures.numbered(pixels, source, budget)
    return Pictures.from_array(array, source, budget)


def from_arrays(
    inputs: Any, labels: Any, source: str, budget: Budget, classes: Any = None
) -> Examples:
    """`classes` names the labels 0, 1 and so on."""
    examples = as_inputs(inputs, source, budget)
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
    coded = Coded.of(labels.astype(str) if labels.dtype == object else labels)
    if labels.dtype.kind in "fO" and {"nan", "None", "<NA>"} & set(coded.values):
        raise CatfastError(f"{source}: some labels are missing. Remove those examples.")
    if classes is not None and len(classes := np.ravel(classes)) < len(labels):
        names = {str(index): as_text(name) for index, name in enumerate(classes.tolist())}
        if set(coded.values) <= set(names):
            coded = Coded.merging([names[value] for value in coded.values], coded.codes)
    return Examples(source, examples, coded)


def as_inputs(inputs: Any, source: str, budget: Budget) -> "Pictures | Table":
    """Two dimensions make a table, more make pictures."""
    if isinstance(inputs, Pictures):
        return inputs
    if np.ndim(inputs) != 2:
        return Pictures.from_array(np.atleast_1d(inputs), source, budget)
    from catfast.data.tables.frames import from_frame

    return from_frame(inputs, source)


def _source(path: Path, keys: list[str], key: str) -> str:
    several = sum(_role(other) == "inputs" for other in keys) > 1
    return f"{path}[{key}]" if several else str(path)


def _role(key: str) -> str | None:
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
