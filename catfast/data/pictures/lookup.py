"""Finding the photos that a table names. Only those found inside the data's folder can match."""

from collections.abc import Sequence
from pathlib import Path, PurePath, PureWindowsPath
from typing import NamedTuple

from catfast.data.examples import part_named
from catfast.data.pictures.folders import find_photos
from catfast.data.pictures.photos import is_photo
from catfast.data.text import clean, value_key


class _Photo(NamedTuple):
    path: str
    steps: tuple[str, ...]
    """From the data's folder down to the file."""

    @property
    def part(self) -> str | None:
        return next(filter(None, map(part_named, self.steps[:-1])), None)


class PhotoIndex:
    def __init__(self, root: Path) -> None:
        self.root, self.paths = root, list(find_photos(root))
        self._by_stem: dict[str, list[_Photo]] = {}
        for path in self.paths:
            steps = _steps(PurePath(path).parts[len(root.parts) :])
            self._by_stem.setdefault(_stem(steps[-1]), []).append(_Photo(path, steps))

    def find(self, names: Sequence[str], part: str) -> list[list[str]]:
        """The photos that each name could mean. Where parts repeat names, those of this part."""
        found = list(map(self._matches, names))
        if any(len({photo.part for photo in photos}) > 1 for photos in found):
            found = [[p for p in photos if p.part in (part, None)] for photos in found]
        return [[photo.path for photo in photos] for photos in found]

    def _matches(self, name: str) -> list[_Photo]:
        steps = _steps(PureWindowsPath(name.strip()).parts)  # It takes either kind of slash.
        if not steps or ".." in steps:
            return []
        photos = [
            photo
            for photo in self._by_stem.get(_stem(steps[-1]), ())
            # The name may leave out upper folders, or start above the data's folder.
            if all(a == b for a, b in zip(steps[-2::-1], photo.steps[-2::-1], strict=False))
        ]
        if len(photos) < 2:
            return photos
        photos = [p for p in photos if steps[-1] in (p.steps[-1], _bare(p.steps[-1]))] or photos
        # A folder that the name gives counts for more than one that it could have left out.
        shared = [min(len(steps), len(photo.steps)) for photo in photos]
        return [photo for photo, count in zip(photos, shared, strict=True) if count == max(shared)]


def _steps(parts: Sequence[str]) -> tuple[str, ...]:
    return tuple(clean(part).casefold() for part in parts)


def _bare(name: str) -> str:
    return name.rpartition(".")[0] if is_photo(name) else name


def _stem(name: str) -> str:
    """Equal for 007.jpg and the 7 that a spreadsheet makes of 007."""
    return value_key(_bare(name))
