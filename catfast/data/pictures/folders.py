"""Photos labelled by their folders or names, with or without folders for the parts above."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from catfast.data.examples import Examples, Skipped, part_named
from catfast.data.options import ReadOptions
from catfast.data.pictures.names import classes_in_names
from catfast.data.pictures.photos import is_photo, longer_side, measure_levels, sample
from catfast.data.pictures.pixels import Pictures, read_photos
from catfast.data.protocol import IMAGE
from catfast.data.text import Coded, words
from catfast.errors import CatfastError, listing

USUAL_SIDE, _SMALLEST_SIDE, _LARGEST_SIDE = 64, 8, 128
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
                if entry.is_dir():
                    folders.append(entry.name)
                # Reading a pipe would never end. A broken link stays, to be listed as unreadable.
                elif entry.is_file() or not os.path.exists(entry.path):
                    files.append(entry.name)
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
    start = os.path.join(folder, "")
    yield from (start + name for name in files if is_photo(name))
    for name in folders:
        yield from find_photos(os.path.join(folder, name), (*above, real))


def photo_folders(root: Path) -> list[Path]:
    """The folders in `root` that have photos somewhere below them."""
    folders = (root / name for name in visible_entries(root)[0])
    return [folder for folder in folders if any(find_photos(folder, (os.path.realpath(root),)))]


def named_photos(root: Path) -> dict[str, str]:
    """The class of each photo of a flat folder, if their names carry it."""
    return classes_in_names(root, _loose_photos(root)) if len(photo_folders(root)) < 2 else {}


def _loose_photos(root: Path) -> list[str]:
    return [name for name in visible_entries(root)[1] if is_photo(name)]


def find_parts(root: Path, options: ReadOptions) -> dict[str, Path]:
    """The folder that holds the labelled photos of each part."""
    root = _unwrapped(root)
    folders = photo_folders(root)
    if not _are_parts(folders):
        return {"train": root}
    parts: dict[str, Path] = {}
    for folder in folders:
        part = part_named(folder.name)
        if part is None:
            options.notice(f"Left out {folder}: it is not named train, validation or test.")
        elif part != "train" and not _is_labelled(_unwrapped(folder)):
            options.notice(f"Left out {folder}: its photos are not in class folders.")
        elif part in parts:
            raise CatfastError(
                f"Both {parts[part]} and {folder} look like the {part} data. Move one of them, "
                "or name the folders with --data and --test-data."
            )
        else:
            parts[part] = _unwrapped(folder)
    return parts


def _are_parts(folders: list[Path]) -> bool:
    """Or else classes, which may be called valid, test_positive or train, and have subfolders."""
    named = {folder: part for folder in folders if (part := part_named(folder.name))}
    parts = set(named.values())
    if not any(map(photo_folders, named)):
        return "train" in parts and len(parts) > 1
    if "train" not in parts:
        return len(parts) == len(folders)
    if len(parts) > 1:
        return True
    if len(named) > 1:  # train_cats beside train_dogs, or train beside train_old.
        return any(len(words(folder.name)) == 1 for folder in named)
    # A further part has the classes of train, or none; another class has other subfolders.
    inside = {folder: {each.name for each in photo_folders(folder)} for folder in folders}
    classes = inside[next(iter(named))]
    return all(len(names) < 2 or names & classes for names in inside.values())


def _unwrapped(root: Path) -> Path:
    """Archives often unpack into a folder within a folder."""
    folders = photo_folders(root)
    if len(folders) != 1 or named_photos(root):
        return root
    inner = folders[0]
    if photo_folders(inner) == [inner / inner.name]:
        inner /= inner.name
    return inner if len(photo_folders(inner)) > 1 or named_photos(inner) else root


def _is_labelled(folder: Path) -> bool:
    """One class folder will do, but not test/test, as which an archive unpacks."""
    inside = [each.name for each in photo_folders(folder)]
    return bool(named_photos(folder)) or inside not in ([], [folder.name])


def _default_side(paths: list[str]) -> int:
    """More photos can teach finer detail. Enlarging small ones would add work and no detail."""
    wanted = min(max(16 * round(math.sqrt(len(paths) / 30)), USUAL_SIDE), _LARGEST_SIDE)
    side = _SMALLEST_SIDE
    for path in sample(paths):
        side = max(side, longer_side(path))
        if side >= wanted:
            return wanted
    return side


def read_folder(root: Path, options: ReadOptions) -> Examples:
    classes, loose = photo_folders(root), _loose_photos(root)
    if named := named_photos(root):
        label_of = {str(root / name): label for name, label in named.items()}
        skipped = [Skipped(str(root / n), "no class in its name") for n in loose if n not in named]
        skipped += [Skipped(str(folder), "a folder among the photos") for folder in classes]
    elif classes:
        above = (os.path.realpath(root),)
        label_of = {path: each.name for each in classes for path in find_photos(each, above)}
        skipped = [Skipped(str(root / name), "not in a class folder") for name in loose]
    else:
        cause = "its photos are not in class folders" if loose else "it holds no photos"
        raise CatfastError(
            f"{root}: {cause}. Put the photos of each class in a folder of their own, such as "
            f"{root / 'cat'} and {root / 'other'}; or name them like cat.1.jpg and other.2.jpg; "
            "or give as --data a CSV file of their names and labels that lies beside the folder."
        )
    labels = Coded.of(np.array(list(label_of.values())))
    return read_labelled_photos(str(root), list(label_of), labels, skipped, options)


def read_labelled_photos(
    source: str, found: list[str], labels: Coded, skipped: list[Skipped], options: ReadOptions
) -> Examples:
    fitted = options.fitted_to(IMAGE)
    side = options.image_size or options.resumed_side
    size = fitted.shape[:2] if fitted else (side or _default_side(found),) * 2
    levels = fitted.levels if fitted else measure_levels(found)
    pixels, unusable = read_photos(found, size, levels, options.budget)
    usable = np.flatnonzero([path not in unusable for path in found])
    if not len(usable):
        reasons = listing(dict.fromkeys(unusable.values()), 3)
        raise CatfastError(f"{source}: none of its photos can be read ({reasons}). Replace them.")
    paths = np.array(found, dtype=object)[usable]
    return Examples(
        source,
        Pictures(pixels, paths, options.budget, from_files=True, levels=levels),
        labels.take(usable),
        (*(Skipped(path, reason) for path, reason in unusable.items()), *skipped),
    )
