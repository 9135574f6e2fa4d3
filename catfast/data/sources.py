"""From whatever the user names as data to a reader for each of its parts."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from catfast.data import arrays
from catfast.data.examples import Examples, part_named, report_skipped
from catfast.data.options import ReadOptions
from catfast.data.pictures import folders
from catfast.data.pictures.photos import is_photo
from catfast.data.protocol import Preprocessing
from catfast.data.tables.formats import compression, is_table
from catfast.errors import CatfastError, listing

Reader = Callable[[ReadOptions], Examples]

_ARCHIVE_SUFFIXES = (".zip", ".gz", ".tgz", ".tar", ".bz2", ".xz", ".7z", ".rar")


def find_readers(source: Any, options: ReadOptions) -> dict[str, Reader]:
    """By part: train, validation or test. Data that is all in one piece counts as train."""
    if isinstance(source, str) and source == "demo":
        return _demo()
    if isinstance(source, str) and source == "catvnoncat" and not Path(source).is_dir():
        from catfast.data.pictures.catvnoncat import fetch

        source = fetch(options.notice)
    if isinstance(source, str | PathLike):
        path = existing(source)
        readers = _folder(path, options) if path.is_dir() else _file(path, options)
        if len(readers) == 1:
            return {"train": next(iter(readers.values()))}
        return readers
    if isinstance(source, tuple) and len(source) == 2:
        return {"train": partial(arrays.from_arrays, *source, "the data")}
    if hasattr(source, "shape") or isinstance(source, Mapping):
        return {"train": partial(_read_table, source, None)}
    raise CatfastError(
        f"Cannot use a {type(source).__name__} as data. Give a path, a DataFrame, or a tuple of "
        "inputs and labels."
    )


def scoring_reader(source: Any, options: ReadOptions) -> Reader:
    """The part to score on: of data with several parts, the last of train, validation and test."""
    readers = find_readers(source, options)
    part = next(part for part in ("test", "validation", "train") if part in readers)
    if len(readers) > 1:
        options.notice(f"Scoring on the {part} part of {source}.")
    return readers[part]


def read_for(preprocessing: Preprocessing, reader: Reader, options: ReadOptions) -> Examples:
    """Read examples for a model whose preprocessing is settled."""
    examples = reader(replace(options, fitted=preprocessing))
    inputs = preprocessing.match(examples.inputs, examples.source)
    report_skipped(examples.skipped, options.notice)
    preprocessing.inspect(inputs, options)
    return replace(examples, inputs=inputs)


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
    if path.is_file() and path.suffix.lower() in _ARCHIVE_SUFFIXES and not compression(path):
        raise CatfastError(f"{source} is an archive. Unpack it first.")
    return path


def _demo() -> dict[str, Reader]:
    from catfast.data.pictures.demo import CLASSES, draw_demo

    drawn = [part.numpy() for part in draw_demo()]
    return {
        part: partial(arrays.from_arrays, x, y, f"demo/{part}", classes=CLASSES)
        for part, (x, y) in (("train", drawn[:2]), ("test", drawn[2:]))
    }


def _file(path: Path, options: ReadOptions) -> dict[str, Reader]:
    if is_photo(path.name):
        raise CatfastError(f"{path} is one photo. Give the folder that holds the class folders.")
    if not arrays.is_array_file(path):
        return {"train": partial(_read_table, path, options.label)}
    parts = arrays.array_parts(path)
    return {part or "train": partial(arrays.read_arrays, path, part) for part in parts}


def _folder(root: Path, options: ReadOptions) -> dict[str, Reader]:
    files = folders.visible_entries(root)[1]
    data_files = [name for name in files if name.lower().endswith(arrays.SUFFIXES)]
    tables = [name for name in files if is_table(name)]
    if tables and not data_files and any(folders.find_photos(root)):
        from catfast.data.photo_lists import find_lists

        if lists := find_lists(root, tables, options):
            return {part: each.read for part, each in lists.items()}
    if not data_files and not folders.photo_folders(root) and not _has_named_photos(root, options):
        data_files = tables
    by_part: dict[str | None, list[str]] = {}
    for name in data_files:
        by_part.setdefault(part_named(name), []).append(name)
    if "train" not in by_part and (not data_files or folders.photo_folders(root)):
        parts = folders.find_parts(root, options)
        return {part: partial(folders.read_folder, path) for part, path in parts.items()}
    if len(data_files) == 1:
        return _file(root / data_files[0], options)
    if "train" not in by_part or any(len(names) > 1 for part, names in by_part.items() if part):
        raise CatfastError(
            f"{root} holds several data files: {listing(data_files)}. Name the ones to use with "
            "--data and --test-data."
        )
    readers = {}
    for part, (name, *_) in by_part.items():
        if part:
            in_file = _file(root / name, options)
            readers[part] = in_file.get(part) or next(iter(in_file.values()))
    return readers


def _has_named_photos(root: Path, options: ReadOptions) -> bool:
    """With --label, the data is a table, and photos beside it are its charts."""
    return options.label is None and bool(folders.named_photos(root))


def _read_table(data: Any, label: str | int | None, options: ReadOptions) -> Examples:
    from catfast.data.photo_lists import list_in
    from catfast.data.tables.reading import labelled, read_whole

    table = read_whole(data, options)
    if isinstance(data, Path) and (photos := list_in(data, table, label, options)):
        return photos.read(options)
    return labelled(table, options)
