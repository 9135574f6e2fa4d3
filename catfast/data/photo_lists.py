"""Tables that list photos by their file names, with their labels, as contests give them."""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from catfast.data.examples import Examples, Skipped, UnlabelledError, part_named
from catfast.data.options import ReadOptions
from catfast.data.pictures.folders import photo_folders, read_labelled_photos
from catfast.data.pictures.lookup import PhotoIndex
from catfast.data.pictures.photos import is_photo
from catfast.data.protocol import IMAGE, TABLE
from catfast.data.tables.cells import readings
from catfast.data.tables.groups import group_keys
from catfast.data.tables.identifiers import names_a_person, repeating_identifiers
from catfast.data.tables.reading import find_label, read_whole, with_labels
from catfast.data.tables.table import Table, is_text
from catfast.data.tables.times import read_times
from catfast.data.text import name_key, value_key, words
from catfast.errors import CatfastError, listing
from catfast.options import flag

_NAMING_WORDS = {"id", "image", "img", "photo", "picture", "file", "filename", "name"}
_LABEL_NAMES = {"label", "labels", "class", "target", "category"}
_SPACES_OF_PROSE = 7
_ROW_NUMBERS = re.compile(r"column 0|Unnamed: 0|index")


@dataclass(frozen=True)
class PhotoList:
    table: Table
    column: str
    found: list[list[str]]
    """The photos that each row could mean."""
    index: PhotoIndex
    label: str | int | None
    """From --label, which holds for the lists of all parts."""

    def read(self, options: ReadOptions) -> Examples:
        table = self.table
        group, time = (self._splitting_column(options, name) for name in ("group", "time"))
        listed = with_labels(table, self._label_column(besides=(group, time)), options)
        if group is None and time is None:
            group = self._identifier(listed, options)
        groups = np.asarray(group_keys(listed.inputs, group, options.missing)) if group else None
        times = None
        if time and not options.fitted:
            times = read_times(listed.inputs, time, options.missing)
        names, labels, skipped = _texts(table, self.column), listed.labels, list(listed.skipped)
        rows_of: dict[str, list[int]] = {}
        for row, place in enumerate(np.searchsorted(table.rows, listed.inputs.rows).tolist()):
            paths, where = self.found[place], f"{table.source}:{table.rows[place]}"
            if len(paths) > 1:
                raise CatfastError(
                    f"{where}: {names[place]!r} could be {' or '.join(paths[:3])}. Write the names "
                    "with their folder and extension, or move the other photos away."
                )
            if paths:
                rows_of.setdefault(paths[0], []).append(row)
            else:
                reason = f"no photo {listing([names[place]])} inside {self.index.root.absolute()}"
                skipped.append(Skipped(where, reason))
        kept = {}
        for path, rows in rows_of.items():
            if len(set(labels.codes[rows])) == 1:
                kept[path] = rows[0]
            else:
                skipped.append(Skipped(path, "listed with different labels"))
        if not kept:
            raise CatfastError(f"{table.source} gives no photo one label. Check --label.")
        labels = labels.take(np.array(list(kept.values())))
        photos = read_labelled_photos(table.source, list(kept), labels, skipped, options)
        read = [kept[path] for path in photos.inputs.names]
        groups, times = (None if each is None else each[read] for each in (groups, times))
        inputs = replace(photos.inputs, groups=groups, times=times)
        return replace(photos, inputs=inputs, label_column=listed.label_column)

    def _splitting_column(self, options: ReadOptions, option: str) -> str | None:
        """Only the training list is split, so the others may lack the column."""
        if (column := getattr(options, option)) is None:
            return None
        if not options.fitted:
            return self.table.find(column, flag(option))
        name = self.table.named(str(column))
        if name is None and option == "group":
            source = self.table.source
            options.notice(f"{source} has no column {column!r}, so its groups are unchecked.")
        return name

    def _identifier(self, listed: Examples, options: ReadOptions) -> str | None:
        """A model would recognise a patient in their other photos."""
        ignored = {self.table.named(str(column)) for column in options.ignore}
        others = [
            name
            for name in _meant_columns(self.table)
            if name not in (self.column, listed.label_column, *ignored)
        ]
        if options.fitted:  # Here they need not repeat, to be those of the training list.
            return next(filter(names_a_person, others), None)
        targets = (listed.labels.codes == 0).astype(float)
        found = repeating_identifiers(listed.inputs, dict.fromkeys(others), targets, False, options)
        if found:
            options.notice(
                f"Photos with the same {found[0]!r} stay on one side of every split; --group or "
                "--ignore overrules that."
            )
        return found[0] if found else None

    def yields_to_folders(self) -> bool:
        """Beside class folders, a table is a mere note unless its two labels cut across them."""
        folders = {os.path.basename(os.path.dirname(path)) for path in self.index.paths}
        if self.label is not None or sum(not part_named(name) for name in folders) < 2:
            return False
        try:
            labels = _texts(self.table, self._label_column())
        except CatfastError:
            return True
        pairs = {
            (os.path.dirname(paths[0]), value_key(label))
            for paths, label in zip(self.found, labels, strict=True)
            if len(paths) == 1 and label
        }
        return len(pairs) == len(dict(pairs)) or len({label for _, label in pairs}) != 2

    def _label_column(self, besides: Sequence[str | None] = ()) -> str:
        table = self.table
        others = [name for name in _meant_columns(table) if name not in (self.column, *besides)]
        is_absent = self.label is not None and not str(self.label).removeprefix("-").isdecimal()
        is_absent = is_absent and table.named(str(self.label)) is None
        if not others or (is_absent and part_named(Path(table.source).name) == "test"):
            folder = os.path.commonpath([paths[0] for paths in self.found if paths]) or "."
            raise UnlabelledError(
                f"{table.source} lists photos without labels. For their answers, run: catfast "
                f"predict MODEL {shlex.quote(folder)}"
            )
        likely = [name for name in others if name_key(name) in _LABEL_NAMES] or others
        return (
            likely[0] if self.label is None and len(likely) == 1 else find_label(table, self.label)
        )


def list_in(
    path: Path, table: Table, label: str | int | None, options: ReadOptions
) -> PhotoList | None:
    """For a file that the user named. One with features beside the names stays a table."""
    if options.fitted_to(TABLE):
        return None
    splitting = {table.named(str(each)) for each in (options.group, options.time) if each}
    has_features = len(set(_meant_columns(table)) - splitting) > 2
    with_endings = [name for name in table.columns if _has_endings(_sample(table, name, 5))]
    wants_photos = options.fitted_to(IMAGE) or (label is None and with_endings)
    if has_features and not wants_photos:
        if with_endings and not options.ignore:
            options.notice(
                f"{path} is read as a table, since it has other columns than {with_endings[0]!r} "
                "and the label. To train on the photos instead, give its folder as --data."
            )
        return None
    if found := _as_list(path, table, partial(PhotoIndex, path.parent), label, options):
        return found
    if with_endings and not has_features:
        raise CatfastError(
            f"{path} lists photos, such as {listing(_sample(table, with_endings[0])[:1])}, but "
            f"most are not inside {path.parent.absolute()}. Put the file beside their folder."
        )
    return None


def find_lists(root: Path, names: Sequence[str], options: ReadOptions) -> dict[str, PhotoList]:
    """By part: those of a folder's tables that list its photos."""
    index, lists = cache(partial(PhotoIndex, root)), dict[str, PhotoList]()
    quiet, found = replace(options, notice=lambda _: None), list[tuple[Path, PhotoList]]()
    for path in (root / name for name in names if "submission" not in name.lower()):
        try:
            table = read_whole(path, quiet)
        except CatfastError as error:
            if sum(not part_named(folder.name) for folder in photo_folders(root)) == 1:
                raise
            options.notice(f"Took no labels from {path.name}: {error}")
            continue
        if each := _as_list(path, table, index, options.label, quiet):
            found.append((path, each))
    if all(each.yields_to_folders() for _, each in found):
        for path, _ in found:
            options.notice(f"The folders give the classes. To take them from {path}, add --label.")
        return {}
    for path, each in found:
        if (other := lists.setdefault(part_named(path.name) or "train", each)) is not each:
            raise CatfastError(
                f"Both {other.table.source} and {path} list the photos. Name the ones to use with "
                "--data and --test-data."
            )
    named = {path for each in lists.values() for paths in each.found for path in paths}
    others = [path for path in index().paths if path not in named]
    rest = f" It leaves out {len(others):,} more, such as {others[0]}." if others else ""
    files = " and ".join(path.name for path, _ in found)
    options.notice(f"Taking the photos of {root} as listed in {files}.{rest}")
    return lists


def _as_list(
    path: Path,
    table: Table,
    index: Callable[[], PhotoIndex],
    label: str | int | None,
    options: ReadOptions,
) -> PhotoList | None:
    """The folder is searched only if some column could name photos, since it may be huge."""
    if not (columns := [name for name in _meant_columns(table) if _could_name(table, name)]):
        return None
    photos, part = index(), part_named(path.name) or "train"
    if table.has_header and options.header is None and any(photos.find(columns, part)):
        options = replace(options, header=False)  # Rows of text can pass for a header.
        return _as_list(path, read_whole(path, options), lambda: photos, label, options)
    spread = table.take(np.arange(0, len(table), -(-len(table) // 200)))
    columns = [name for name in columns if any(photos.find(_texts(spread, name), part))]
    found = {name: photos.find(_texts(table, name), part) for name in columns}
    matched = [name for name in columns if 2 * sum(map(bool, found[name])) >= len(table)]
    matched = [name for name in matched if _has_endings(_sample(table, name))] or matched
    if any(found[name] != found[matched[0]] for name in matched[1:]):
        raise CatfastError(f"{path}: the columns {listing(matched)} all name photos. Keep one.")
    return PhotoList(table, matched[0], found[matched[0]], photos, label) if matched else None


def _meant_columns(table: Table) -> list[str]:
    """Without the row numbers that pandas and R write, and without empty columns."""
    names = [name for name, cells in table.columns.items() if cells.null_count < len(cells)]
    is_numbered = len(names) > 2 and table.has_header and _ROW_NUMBERS.fullmatch(names[0])
    return names[1:] if is_numbered and all(map(str.isdecimal, _sample(table, names[0]))) else names


def _could_name(table: Table, column: str) -> bool:
    """Numbers are measurements, unless their column is called something like image_id."""
    texts = _sample(table, column)
    if _has_endings(texts):
        return True
    if 2 * sum(text.count(" ") >= _SPACES_OF_PROSE for text in texts) > len(texts):
        return False
    is_naming = not table.has_header or bool(_NAMING_WORDS & set(words(column)))
    is_number = not is_text(table.columns[column]) or all(map(readings, texts))
    is_naming = is_naming and all(text.removesuffix(".0").isdecimal() for text in texts)
    return len(set(texts)) > 0.8 * len(texts) and (is_naming or not is_number)


def _has_endings(texts: list[str]) -> bool:
    return 2 * sum(is_photo(text) and "://" not in text for text in texts) > len(texts)


def _sample(table: Table, column: str, count: int = 200) -> list[str]:
    cells = (str(cell).strip() for cell in table.columns[column][:count].drop_null().to_pylist())
    return list(filter(None, cells))


def _texts(table: Table, column: str) -> list[str]:
    texts, codes = table.spellings(column)
    return [texts[code].strip() for code in codes.tolist()]
