"""HDF5 and npz files, and arrays in memory."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from catfast.data.examples import Examples, part_named
from catfast.data.limits import require_memory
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
    with _open(path) as (keys, _):
        parts = list(dict.fromkeys(part_named(key) for key in keys if _role(key) == "inputs"))
        return parts or [None]


def read_arrays(path: Path, part: str | None) -> Examples:
    with _open(path) as (keys, load):
        inputs_key = _find(path, keys, "inputs", part)
        inputs = load(inputs_key)
        labels = load(_find(path, keys, "labels", part))
        names = [key for key in keys if _role(key) == "classes"]
        classes = load(names[0]) if len(names) == 1 else None
    return from_arrays(inputs, labels, _source(path, keys, inputs_key), classes)


def read_inputs(path: Path, part: str | None) -> "Pictures | Table":
    with _open(path) as (keys, load):
        key = _find(path, keys, "inputs", part)
        inputs = load(key)
    return as_inputs(inputs, _source(path, keys, key))


def from_arrays(inputs: Any, labels: Any, source: str, classes: Any = None) -> Examples:
    """`classes` names the labels 0, 1 and so on."""
    examples = as_inputs(inputs, source)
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


def as_inputs(inputs: Any, source: str) -> "Pictures | Table":
    """Two dimensions make a table, more make pictures."""
    if np.ndim(inputs) != 2:
        return Pictures.from_array(np.asarray(inputs), source)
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


@contextmanager
def _open(path: Path) -> Iterator[tuple[list[str], Callable[[str], np.ndarray]]]:
    """The keys of the file's arrays, and a function that loads one."""
    try:
        with (_open_npz if path.suffix.lower() == ".npz" else _open_hdf5)(path) as (sizes, file):

            def load(key: str) -> np.ndarray:
                require_memory(sizes[key], f"{path}: {key!r}", "Use a part of the data.")
                array = np.asarray(file[key])
                # HDF5's strings of varying length arrive as objects.
                return array.astype(bytes) if array.dtype == object else array

            yield list(sizes), load
    except CatfastError:
        raise
    except Exception as error:  # zipfile, zlib, NumPy and HDF5 each have types of their own.
        if "allow_pickle" in str(error):
            raise CatfastError(
                f"{path} holds Python objects, which could run code when loaded. Save the arrays "
                "as numbers or strings."
            ) from None
        raise CatfastError(
            f"Cannot read {path}: it is truncated, damaged or not a {path.suffix} file ({error}). "
            "Copy or download it again."
        ) from None


@contextmanager
def _open_npz(path: Path) -> Iterator[tuple[dict[str, int], Mapping[str, Any]]]:
    with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
        members = file.zip.infolist() if file.zip else []
        yield {info.filename.removesuffix(".npy"): info.file_size for info in members}, file


@contextmanager
def _open_hdf5(path: Path) -> Iterator[tuple[dict[str, int], Mapping[str, Any]]]:
    import h5py

    sizes = {}

    def note(key: str, item: object) -> None:
        # An external data set is a window on any other file of this computer.
        if isinstance(item, h5py.Dataset) and not item.external:
            sizes[key] = item.nbytes

    with h5py.File(path, "r") as file:
        file.visititems(note)
        yield sizes, file
