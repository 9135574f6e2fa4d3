"""The data of a training run: read, split, and with its classes and preprocessing settled."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from catfast.data.examples import PARTS, Examples, Skipped, report_skipped
from catfast.data.identical import identity_groups
from catfast.data.labels import Classes, choose_classes
from catfast.data.limits import MAX_IMAGE_SIDE
from catfast.data.options import ReadOptions
from catfast.data.pictures import ImagePreprocessing, Pictures
from catfast.data.sources import find_readers, read_for, scoring_reader
from catfast.data.splits import FEWEST_TO_SPLIT, hold_out
from catfast.errors import CatfastError

if TYPE_CHECKING:
    from catfast.data.sources import Preprocessing
    from catfast.data.tables.table import Table


@dataclass(frozen=True)
class Dataset:
    name: str
    parts: dict[str, Examples]
    """Always train; validation and test where there are any."""
    targets: dict[str, np.ndarray]
    classes: Classes
    preprocessing: "Preprocessing"
    skipped: tuple[Skipped, ...]
    left_out: dict[str, str]
    """The reason for each column that the models do not see."""
    shared: tuple[tuple[str, str], ...]
    """Pairs of identical pictures in different parts of the user's own split."""

    def count(self, part: str) -> int:
        return len(self.parts.get(part, ()))


def prepare(
    data: Any,
    test_data: Any,
    options: ReadOptions,
    *,
    positive: str | None,
    shares: dict[str, float],
    seed: int,
) -> Dataset:
    """`shares` says how much to hold out for test and for validation, if the data has none."""
    readers = find_readers(data, options)
    if test_data is not None:
        if "test" in readers:
            options.notify(f"The test part of {data} is not used, since --test-data is given.")
        readers["test"] = scoring_reader(test_data, options)
    if "train" not in readers:
        raise CatfastError(f"{data} has no training part. Name one of its parts train.")
    whole = readers.pop("train")(options)
    report_skipped(whole.skipped, options.notify)
    classes = choose_classes(whole, positive)
    wanted = {part: share for part, share in shares.items() if part not in readers}

    preprocessing: Preprocessing
    left_out: dict[str, str] = {}
    if isinstance(whole.inputs, Pictures):
        preprocessing = _image_preprocessing(whole.inputs, whole.source, options)
        parts = _split(whole, classes, wanted, seed, options)
    else:
        from catfast.data.tables.coding import TablePreprocessing
        from catfast.data.tables.kinds import type_columns

        typed, left_out = type_columns(whole.inputs, whole.label_column, options)
        names = tuple(whole.inputs.columns)
        whole = replace(whole, inputs=typed)  # Frees the cells' text.
        parts = _split(whole, classes, wanted, seed, options)
        rows = cast("Table", parts["train"].inputs)
        preprocessing = TablePreprocessing.fit(rows, names, whole.label_column, options.missing)

    skipped = whole.skipped
    for part, reader in readers.items():
        parts[part] = read_for(preprocessing, reader, replace(options, label=None))
        report_skipped(parts[part].skipped, options.notify)
        skipped += parts[part].skipped
    parts = {part: parts[part] for part in PARTS if part in parts}
    targets = {part: classes.encode(examples) for part, examples in parts.items()}
    shared = _shared_pictures(parts, options) if readers else ()
    name = whole.source if isinstance(data, tuple) or hasattr(data, "shape") else str(data)
    return Dataset(name, parts, targets, classes, preprocessing, skipped, left_out, shared)


def _image_preprocessing(
    pictures: Pictures, source: str, options: ReadOptions
) -> ImagePreprocessing:
    height, width = options.image_size or pictures.pixels.shape[1:3]
    if max(height, width) > MAX_IMAGE_SIDE:
        raise CatfastError(
            f"{source} holds pictures of {width} x {height}, and a model takes at most "
            f"{MAX_IMAGE_SIDE} a side. Reduce them with --image-size."
        )
    return ImagePreprocessing(height, width, pictures.pixels.shape[3])


def _split(
    whole: Examples, classes: Classes, shares: dict[str, float], seed: int, options: ReadOptions
) -> dict[str, Examples]:
    targets = classes.encode(whole)
    generator = np.random.default_rng(seed)
    rest = np.arange(len(whole))
    # Equal rows of a table are separate cases.
    groups = identity_groups([whole.inputs]) if isinstance(whole.inputs, Pictures) else rest
    parts = {}
    for part in ("test", "validation"):
        if not shares.get(part):
            continue
        held = hold_out(targets[rest], groups[rest], shares[part], generator)
        if held.any():
            parts[part], rest = whole.take(rest[held]), rest[~held]
        elif part == "test":
            options.notify(
                f"{whole.source} is too small to test on: a class has fewer than "
                f"{FEWEST_TO_SPLIT} different examples. All are used for training, so the scores "
                "say nothing about new data."
            )
    return {"train": whole.take(rest) if parts else whole, **parts}


def _shared_pictures(
    parts: dict[str, Examples], options: ReadOptions
) -> tuple[tuple[str, str], ...]:
    sets = [examples.inputs for examples in parts.values() if isinstance(examples.inputs, Pictures)]
    if not sets:
        return ()
    groups = np.split(identity_groups(sets), np.cumsum([len(pictures) for pictures in sets[:-1]]))
    names = [dict(zip(g.tolist(), s.names, strict=True)) for g, s in zip(groups, sets, strict=True)]
    shared = tuple(
        (name, earlier[group])
        for earlier, later in combinations(names, 2)
        for group, name in later.items()
        if group in earlier
    )
    if shared:
        count = f"{len(shared):,} identical picture{'s' * (len(shared) > 1)}"
        pairs = "; ".join(f"{later} is {earlier}" for later, earlier in shared[:3])
        options.notify(
            f"The data's own splits share {count}, which flatters the scores: {pairs}"
            f"{'; ...' if len(shared) > 3 else '.'}"
        )
    return shared
