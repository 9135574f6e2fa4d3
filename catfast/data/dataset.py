"""The data of a training run: read, split, and with its classes and preprocessing settled."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import combinations
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from catfast.data.examples import PARTS, Examples, Skipped, UnlabelledError, report_skipped
from catfast.data.labels import Classes, choose_classes
from catfast.data.options import ReadOptions
from catfast.data.protocol import Preprocessing, preprocessing_class
from catfast.data.sources import Reader, find_readers, read_for, scoring_reader
from catfast.data.sparse import Features
from catfast.data.splits import Parts, Splitter, join_groups
from catfast.errors import CatfastError


class Unsplit(NamedTuple):
    """The data before catfast split it, with what it takes to split it again."""

    whole: Examples
    splitter: Splitter
    shares: dict[str, float]
    options: ReadOptions

    def take(self, rows: Parts) -> dict[str, Examples]:
        whole = self.whole
        return {part: whole if len(r) == len(whole) else whole.take(r) for part, r in rows.items()}


@dataclass(frozen=True)
class Dataset:
    name: str
    parts: dict[str, Examples]
    """In this order: always train; validation and test where there are any."""
    targets: dict[str, np.ndarray]
    groups: dict[str, np.ndarray]
    """Equal numbers are one patient or customer, or copies of one example."""
    rows: dict[str, np.ndarray]
    """Each example's position in the data as read. The data's own further parts count on."""
    classes: Classes
    preprocessing: Preprocessing
    skipped: tuple[Skipped, ...]
    left_out: dict[str, str]
    """The reason for each column that the models do not see."""
    shared: tuple[tuple[str, str], ...]
    """Pairs of identical examples in different parts of the user's own split."""
    giveaways: dict[str, str]
    """For each column that gives the answer away, a sentence that says how."""
    unsplit: Unsplit | None = field(repr=False)
    """For `folds`. A run without them drops it, since it holds the data a second time."""

    def count(self, part: str) -> int:
        return len(self.parts.get(part, ()))

    @property
    def scored_part(self) -> str:
        """The part that the results are about: test, if there is one."""
        return next(reversed(self.parts))

    def features(self, preprocessing: Preprocessing, options: ReadOptions) -> dict[str, Features]:
        return {part: preprocessing.transform(e.inputs, options) for part, e in self.parts.items()}

    def folds(self, count: int, seed: int) -> Iterator["Dataset"]:
        """Data sets whose test parts are the folds of all but this one's test part.

        A validation part that the data brought serves each of them as it is. Data that is too
        small is refused at once, but each fold is made only when it is reached.
        """
        assert self.unsplit
        pool = [self.rows[part] for part in ("train", "validation") if self._is_split_off(part)]
        folds = self.unsplit.splitter.folds(np.sort(np.concatenate(pool)), count, seed)
        return (self._fold(rows, seed) for rows in folds)

    def _is_split_off(self, part: str) -> bool:
        assert self.unsplit
        return part in self.rows and (part == "train" or part in self.unsplit.shares)

    def _fold(self, rows: Parts, seed: int) -> "Dataset":
        assert self.unsplit
        _, splitter, shares, options = self.unsplit
        rows = rows | splitter.split(rows["train"], shares | {"test": 0}, seed)
        parts = self.unsplit.take(rows)

        def by_part(fold: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
            return _ordered(fold if "validation" in shares else own | fold)

        return replace(
            self,
            parts=by_part(parts, self.parts),
            targets=by_part({part: splitter.targets[r] for part, r in rows.items()}, self.targets),
            groups=by_part({part: splitter.groups[r] for part, r in rows.items()}, self.groups),
            rows=by_part(rows, self.rows),
            preprocessing=self.preprocessing.fit(parts["train"], options),
            unsplit=None,
        )


def prepare(
    data: Any,
    test_data: Any,
    options: ReadOptions,
    positive: str | None,
    shares: dict[str, float],
    seed: int,
) -> Dataset:
    """`shares` says how much to hold out for test and for validation, if the data has none."""
    readers = _readers(data, test_data, options)
    whole = readers.pop("train")(options)
    report_skipped(whole.skipped, options.notice)
    classes = choose_classes(whole, positive)
    screen = preprocessing_class(whole.inputs.input_kind).screen
    whole, left_out = screen(whole, classes.encode(whole), options)
    name = str(data) if isinstance(data, str | PathLike) else whole.source
    assemble = partial(_assemble, name, whole, classes, left_out, options, shares, seed)
    try:
        return assemble(readers)
    except UnlabelledError as error:
        # As in a contest, whose test file is there to be predicted.
        if test_data is not None or readers.pop("test", None) is None:
            raise
        options.notice(str(error))
        return assemble(readers)


def _assemble(
    name: str,
    whole: Examples,
    classes: Classes,
    left_out: dict[str, str],
    options: ReadOptions,
    shares: dict[str, float],
    seed: int,
    readers: dict[str, Reader],
) -> Dataset:
    """Split off the parts that have no reader, and read the others."""
    kind = preprocessing_class(whole.inputs.input_kind)
    copies, named = kind.find_copies([whole.inputs]), kind.find_groups([whole.inputs], options)
    splitter = Splitter(
        whole.source,
        classes.encode(whole),
        _joined(len(whole), named, copies),
        _joined(len(whole), copies),
        kind.find_times(whole.inputs),
    )
    wanted = {part: share for part, share in shares.items() if part not in readers}
    rows = splitter.split(np.arange(len(whole)), wanted, seed)
    splitter.explain(rows, wanted, options.notice)
    unsplit = Unsplit(whole, splitter, wanted, options)
    parts = unsplit.take(rows)
    preprocessing = kind.fit(parts["train"], options)

    skipped, count = whole.skipped, len(whole)
    for part, reader in readers.items():
        parts[part] = read_for(preprocessing, reader, replace(options, label=None))
        skipped += parts[part].skipped
        rows[part] = np.arange(count, count := count + len(parts[part]))
    parts, rows = _ordered(parts), _ordered(rows)
    shared: tuple[tuple[str, str], ...] = ()
    if readers:
        sets = [examples.inputs for examples in parts.values()]
        copies, named = kind.find_copies(sets), kind.find_groups(sets, options)
        shared = _shared_copies(preprocessing, sets, copies, options)
        _report_shared_groups(sets, named, options)
        joined = _joined(sum(map(len, sets)), named, copies) + splitter.groups.max() + 1
        groups = dict(zip(parts, _by_set(joined, sets), strict=True))
    else:
        groups = {part: splitter.groups[rows[part]] for part in parts}
    return Dataset(
        name=name,
        parts=parts,
        targets={part: classes.encode(examples) for part, examples in parts.items()},
        groups=groups,
        rows=rows,
        classes=classes,
        preprocessing=preprocessing,
        skipped=skipped,
        left_out=left_out,
        shared=shared,
        giveaways=kind.find_giveaways(parts["train"].inputs),
        unsplit=unsplit,
    )


def _ordered(by_part: dict[str, Any]) -> dict[str, Any]:
    return {part: by_part[part] for part in PARTS if part in by_part}


def _joined(count: int, *numberings: np.ndarray | None) -> np.ndarray:
    given = [numbers for numbers in numberings if numbers is not None]
    return reduce(join_groups, given) if given else np.arange(count)


def _by_set(numbers: np.ndarray, sets: list[Any]) -> list[np.ndarray]:
    return np.split(numbers, np.cumsum([len(inputs) for inputs in sets[:-1]]))


def _readers(data: Any, test_data: Any, options: ReadOptions) -> dict[str, Reader]:
    readers = find_readers(data, options)
    if test_data is not None:
        if "test" in readers:
            options.notice(f"The test part of {data} is not used, since --test-data is given.")
        readers["test"] = scoring_reader(test_data, options)
    if "train" not in readers:
        raise CatfastError(f"{data} has no training part. Name one of its parts train.")
    return readers


def _report_shared_groups(sets: list[Any], named: np.ndarray | None, options: ReadOptions) -> None:
    if named is None:
        return
    counts = np.bincount(np.concatenate([np.unique(part) for part in _by_set(named, sets)]))
    if shared := np.count_nonzero(counts > 1):
        options.notice(
            f"The data's own splits share {shared:,} of its {np.count_nonzero(counts):,} groups, "
            "which flatters the scores. Give the data as one table, and catfast keeps them apart."
        )


def _shared_copies(
    preprocessing: Preprocessing, sets: list[Any], copies: np.ndarray | None, options: ReadOptions
) -> tuple[tuple[str, str], ...]:
    if copies is None:
        return ()
    names = [
        dict(zip(groups.tolist(), preprocessing.names(inputs, None, str), strict=True))
        for groups, inputs in zip(_by_set(copies, sets), sets, strict=True)
    ]
    shared = tuple(
        (name, earlier[group])
        for earlier, later in combinations(names, 2)
        for group, name in later.items()
        if group in earlier
    )
    if shared:
        count = f"{len(shared):,} identical {preprocessing.example_noun}{'s' * (len(shared) > 1)}"
        pairs = "; ".join(f"{later} is {earlier}" for later, earlier in shared[:3])
        options.notice(
            f"The data's own splits share {count}, which flatters the scores: {pairs}"
            f"{'; ...' if len(shared) > 3 else '.'}"
        )
    return shared
