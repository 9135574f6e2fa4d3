"""From whatever the user names as data to a reader for each of its parts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from catfast.data import arrays, folders
from catfast.data.budget import Budget
from catfast.data.examples import Examples, part_named
from catfast.data.options import ReadOptions
from catfast.data.photos import is_photo
from catfast.data.pictures import ImagePreprocessing, Pictures
from catfast.errors import CatfastError, listing

if TYPE_CHECKING:
    from catfast.data.tables.coding import TablePreprocessing

    Preprocessing = ImagePreprocessing | TablePreprocessing

Reader = Callable[[ReadOptions], Examples]

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".data")
_ARCHIVE_SUFFIXES = (".zip", ".gz", ".tgz", ".tar", ".bz2", ".xz", ".7z", ".rar")


def find_readers(source: Any, options: ReadOptions) -> dict[str, Reader]:
    """By part: train, validation or test. Data that is all in one piece counts as train."""
    if isinstance(source, str) and source == "demo":
        return _demo(options.memory_budget)
    if isinstance(source, str) and source == "catvnoncat" and not Path(source).is_dir():
        from catfast.data.catvnoncat import fetch

        source = fetch(options.notify)
    if isinstance(source, str | PathLike):
        path = existing(source)
        readers = _folder(path, options) if path.is_dir() else _file(path)
        if len(readers) == 1:
            return {"train": next(iter(readers.values()))}
        return readers
    if isinstance(source, tuple) and len(source) == 2:
        return {
            "train": lambda _: arrays.from_arrays(
                source[0], source[1], "the data", options.memory_budget
            )
        }
    if hasattr(source, "shape"):
        return {"train": partial(_read_table, source)}
    raise CatfastError(
        f"Cannot use a {type(source).__name__} as data. Give a path, a DataFrame, or a tuple of "
        "inputs and labels."
    )


def scoring_reader(source: Any, options: ReadOptions) -> Reader:
    """The part to score on: of data with several parts, the last of train, validation and test."""
    readers = find_readers(source, options)
    part = next(part for part in ("test", "validation", "train") if part in readers)
    if len(readers) > 1:
        options.notify(f"Scoring on the {part} part of {source}.")
    return readers[part]


def read_for(preprocessing: "Preprocessing", reader: Reader, options: ReadOptions) -> Examples:
    """Read examples for a model whose preprocessing is settled."""
    if isinstance(preprocessing, ImagePreprocessing):
        options = replace(options, image_size=preprocessing.size)
    else:
        options = replace(options, fitted=preprocessing)
    examples = reader(options)
    return replace(examples, inputs=matching(preprocessing, examples.inputs, examples.source))


def matching(preprocessing: "Preprocessing", inputs: Any, source: str) -> Any:
    """The inputs, ready for `preprocessing.transform`."""
    takes_pictures = isinstance(preprocessing, ImagePreprocessing)
    if takes_pictures != isinstance(inputs, Pictures):
        raise wrong_kind(preprocessing, source)
    return inputs if isinstance(preprocessing, ImagePreprocessing) else preprocessing.align(inputs)


def wrong_kind(preprocessing: "Preprocessing", source: object) -> CatfastError:
    kind = "pictures" if isinstance(preprocessing, ImagePreprocessing) else "a table"
    return CatfastError(f"The model takes {kind}, which {source} does not hold. Give it {kind}.")


def existing(source: str | PathLike[str]) -> Path:
    path = Path(source).expanduser()
    try:
        path.stat()
    except FileNotFoundError:
        raise CatfastError(f"{source} does not exist. Check the path.") from None
    except OSError as error:
        raise CatfastError(f"Cannot open {source}: {error.strerror}. Check the path.") from None
    if not (path.is_dir() or path.is_file()):
        raise CatfastError(f"{source} is a pipe or a device. Save the data as a file.")
    if path.is_file() and path.suffix.lower() in _ARCHIVE_SUFFIXES:
        raise CatfastError(f"{source} is an archive. Unpack it first.")
    return path


def _demo(budget: Budget) -> dict[str, Reader]:
    from catfast.data.demo import CLASSES, draw_demo

    train_images, train_labels, test_images, test_labels = (part.numpy() for part in draw_demo())
    return {
        "train": lambda _: arrays.from_arrays(
            train_images, train_labels, "demo/train", budget, CLASSES
        ),
        "test": lambda _: arrays.from_arrays(
            test_images, test_labels, "demo/test", budget, CLASSES
        ),
    }


def _file(path: Path) -> dict[str, Reader]:
    if is_photo(path.name):
        raise CatfastError(f"{path} is one photo. Give the folder that holds the class folders.")
    if path.suffix.lower() not in arrays.SUFFIXES:
        return {"train": partial(_read_table, path)}
    parts = arrays.array_parts(path)
    return {part or "train": partial(_read_arrays, path, part) for part in parts}


def _folder(root: Path, options: ReadOptions) -> dict[str, Reader]:
    files = folders.visible_entries(root)[1]
    data_files = [name for name in files if name.lower().endswith(arrays.SUFFIXES)]
    if not data_files and not folders.photo_folders(root):
        data_files = [name for name in files if name.lower().endswith(TABLE_SUFFIXES)]
    by_part: dict[str | None, list[str]] = {}
    for name in data_files:
        by_part.setdefault(part_named(name), []).append(name)
    if "train" not in by_part and (not data_files or folders.photo_folders(root)):
        parts = folders.find_parts(root, options)
        return {part: partial(folders.read_class_folders, path) for part, path in parts.items()}
    if len(data_files) == 1:
        return _file(root / data_files[0])
    if "train" not in by_part or any(len(names) > 1 for part, names in by_part.items() if part):
        raise CatfastError(
            f"{root} holds several data files: {listing(data_files)}. Name the ones to use with "
            "--data and --test-data."
        )
    readers = {}
    for part, (name, *_) in by_part.items():
        if part:
            in_file = _file(root / name)
            readers[part] = in_file.get(part) or next(iter(in_file.values()))
    return readers


def _read_arrays(path: Path, part: str | None, options: ReadOptions) -> Examples:
    return arrays.read_arrays(path, part, options.memory_budget)


def _read_table(data: Any, options: ReadOptions) -> Examples:
    from catfast.data.tables.reading import read_labelled

    return read_labelled(data, options)
