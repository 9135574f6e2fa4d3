"""Photos in class folders, with or without train, validation and test folders above them."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from catfast.data.examples import Examples, Skipped, part_named
from catfast.data.options import ReadOptions
from catfast.data.photos import is_photo, longer_side
from catfast.data.pictures import Pictures, read_photos
from catfast.data.text import Coded
from catfast.errors import CatfastError, listing

USUAL_SIDE, _SMALLEST_SIDE = 64, 8
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__"}


def visible_entries(folder: str | Path) -> tuple[list[str], list[str]]:
    """The names of the folders and of the files in a folder, sorted, without the hidden ones."""
    folders: list[str] = []
    files: list[str] = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith((".", "~$")) or entry.name in _SYSTEM_FOLDERS:
                    continue
                (folders if entry.is_dir() else files).append(entry.name)
    except OSError as error:
        raise CatfastError(
            f"Cannot list the folder {folder}: {error.strerror}. Check its permissions."
        ) from None
    return sorted(folders), sorted(files)


def find_photos(folder: str | Path, above: tuple[str, ...] = ()) -> Iterator[str]:
    """The photos at any depth. Links are followed, except those that lead back up."""
    real = os.path.realpath(folder)
    if real in above:
        return
    folders, files = visible_entries(folder)
    yield from (os.path.join(folder, name) for name in files if is_photo(name))
    for name in folders:
        yield from find_photos(os.path.join(folder, name), (*above, real))


def photo_folders(root: Path) -> list[Path]:
    """The folders in `root` that have photos somewhere below them."""
    folders = (root / name for name in visible_entries(root)[0])
    return [folder for folder in folders if any(find_photos(folder, (os.path.realpath(root),)))]


def find_parts(root: Path, options: ReadOptions) -> dict[str, Path]:
    """The folder that holds the class folders of each part."""
    root = _unwrapped(root)
    folders = photo_folders(root)
    named = [folder for folder in folders if part_named(folder.name)]
    if not any(photo_folders(folder) for folder in named):
        return {"train": root}
    parts: dict[str, Path] = {}
    for folder in folders:
        part = part_named(folder.name)
        if part is None:
            options.notify(f"Left out {folder}: it is not named train, validation or test.")
        elif not photo_folders(folder):
            options.notify(f"Left out {folder}: its photos are not in class folders.")
        elif part in parts:
            raise CatfastError(
                f"Both {parts[part]} and {folder} look like the {part} data. Move one of them, "
                "or name the folders with --data and --test-data."
            )
        else:
            parts[part] = _unwrapped(folder)
    return parts


def _unwrapped(root: Path) -> Path:
    """Archives often unpack into a folder within a folder."""
    folders = photo_folders(root)
    return folders[0] if len(folders) == 1 and len(photo_folders(folders[0])) > 1 else root


def _default_size(paths: list[str]) -> tuple[int, int]:
    """Enlarging photos that are all small would add work and no detail."""
    side = _SMALLEST_SIDE
    for path in paths[:: 1 + len(paths) // 64]:
        side = max(side, longer_side(path))
        if side >= USUAL_SIDE:
            return USUAL_SIDE, USUAL_SIDE
    return side, side


def read_class_folders(root: Path, options: ReadOptions) -> Examples:
    classes = photo_folders(root)
    loose = [name for name in visible_entries(root)[1] if is_photo(name)]
    if not classes:
        cause = "its photos are not in class folders" if loose else "it holds no photos"
        raise CatfastError(
            f"{root}: {cause}. Put the photos of each class in a folder of their own, such as "
            f"{root / 'cat'} and {root / 'other'}."
        )
    label_of = {
        path: folder.name
        for folder in classes
        for path in find_photos(folder, (os.path.realpath(root),))
    }
    found = list(label_of)
    size = options.image_size or _default_size(found)
    pixels, unusable = read_photos(found, size, options.memory_budget)
    paths = np.array([path for path in label_of if path not in unusable], dtype=object)
    if not len(paths):
        reasons = listing(dict.fromkeys(unusable.values()), 3)
        raise CatfastError(f"{root}: none of its photos can be read ({reasons}). Replace them.")
    unusable |= {str(root / name): "not in a class folder" for name in loose}
    return Examples(
        str(root),
        Pictures(pixels, paths, from_files=True, budget=options.memory_budget),
        Coded.of(np.array([label_of[path] for path in paths])),
        tuple(Skipped(path, reason) for path, reason in unusable.items()),
    )
