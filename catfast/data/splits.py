"""Splits that keep groups of examples together: stratified, or forward in time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from catfast.errors import CatfastError, OnNotice

Parts = dict[str, np.ndarray]
"""The positions of each part's examples."""

_FEWEST_TO_SPLIT = 5
"""With fewer different examples of a class than this, all of them are needed for training."""
_FEWEST_GROUPS = 2
"""Named groups may be few and large, as hospitals are."""
_LATER_EVERY = 4
"""Of the groups that span a cut in time, one in this many keeps its later examples."""


@dataclass(frozen=True)
class Splitter:
    """The arrays have an entry for each example."""

    source: str
    targets: np.ndarray
    groups: np.ndarray
    """Equal numbers stay on one side."""
    copies: np.ndarray
    """Equal numbers count as one example."""
    times: np.ndarray | None = None

    def split(self, rows: np.ndarray, shares: dict[str, float], seed: int) -> Parts:
        """Hold out each part's share of what is left, in turn. The rest is for training."""
        generator = np.random.default_rng(seed)
        parts = {}
        for part in filter(shares.get, ("test", "validation")):
            if not self._is_enough(rows):
                break
            if self.times is None:
                is_held = hold_out(self.targets[rows], self.groups[rows], shares[part], generator)
                rest, held = rows[~is_held], rows[is_held]
            else:
                rest, held = self._cut(rows, 1 - shares[part], generator)
            if len(held) and self._has_both(rest):
                rows, parts[part] = rest, held
            elif part == "test":
                raise self._too_few("hold out a test part", "Change --test-size")
        return {"train": rows, **parts}

    def folds(self, rows: np.ndarray, count: int, seed: int) -> Iterator[Parts]:
        """Each fold as the test part, with what it may be trained on."""
        generator = np.random.default_rng(seed)
        if self.times is None:
            fold_of = deal(self.targets[rows], self.groups[rows], count, generator)
            pairs = [(rows[fold_of != fold], rows[fold_of == fold]) for fold in range(count)]
        else:
            pairs = []
            for blocks in range(count, 0, -1):
                # The earliest of count + 1 blocks is only trained on.
                pairs.insert(0, self._cut(rows, blocks / (blocks + 1), generator))
                if len(pairs[0][1]):
                    rows = rows[self.times[rows] < self.times[pairs[0][1]].min()]
        for rest, held in pairs:
            is_usable = self._has_both(held) if self.times is None else len(held)
            if not (is_usable and self._has_both(rest)):
                raise self._too_few(f"make {count} folds", "Use fewer --folds")
        return ({"train": rest, "test": held} for rest, held in pairs)

    def explain(self, parts: Parts, shares: dict[str, float], notice: OnNotice) -> None:
        """Say where a split of all the examples falls short of what was asked."""
        if shares.get("test") and "test" not in parts:
            notice(
                f"{self.source} is too small to test on: a class has fewer than "
                f"{_FEWEST_TO_SPLIT} different examples, or lies within one group. All are used "
                "for training, so the scores say nothing about new data."
            )
        if unused := len(self.targets) - sum(map(len, parts.values())):
            notice(
                f"{unused:,} rows of {self.source} are not used: their groups span a cut in time, "
                "and each group keeps its rows on one side only."
            )

    def _cut(
        self, rows: np.ndarray, share: float, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """About the earliest `share`, and the later rest. No time or group is on both sides."""
        assert self.times is not None
        times, groups = self.times[rows], self.groups[rows]
        moments, counts = np.unique(times, return_counts=True)
        if len(moments) < 2:
            return rows, rows[:0]
        is_late = times > moments[np.abs(np.cumsum(counts[:-1]) - share * len(rows)).argmin()]
        spanning = generator.permutation(np.intersect1d(groups[is_late], groups[~is_late]))
        later = spanning[::_LATER_EVERY]
        is_unused = np.isin(groups, spanning) & (np.isin(groups, later) != is_late)
        return rows[~is_late & ~is_unused], rows[is_late & ~is_unused]

    def _is_enough(self, rows: np.ndarray) -> bool:
        return all(
            _count(self.copies[members]) >= _FEWEST_TO_SPLIT
            and _count(self.groups[members]) >= _FEWEST_GROUPS
            for members in (rows[self.targets[rows] == target] for target in (0, 1))
        )

    def _has_both(self, rows: np.ndarray) -> bool:
        return 0 < int(self.targets[rows].sum()) < len(rows)

    def _too_few(self, purpose: str, remedy: str) -> CatfastError:
        what = "examples or groups of a class"
        if self.times is not None:
            what = "different times, or early examples of a class,"
        return CatfastError(
            f"{self.source} has too few {what} to {purpose}. {remedy}, or add examples."
        )


def hold_out(
    targets: np.ndarray, groups: np.ndarray, share: float, generator: np.random.Generator
) -> np.ndarray:
    """A mask over about `share` of each class, in whole groups."""
    group_of, sizes, (negative, mixed, positive) = _strata(targets, groups, generator)
    held = np.zeros(len(sizes), bool)
    for members in filter(len, (negative, mixed, positive)):
        before = np.cumsum(sizes[members]) - sizes[members]
        held[members[: np.abs(before - share * sizes[members].sum()).argmin()]] = True
    for pure in (negative, positive):
        members = np.concatenate([mixed, pure])
        held[members[0]] |= not held[members].any()
    return held[group_of]


def deal(
    targets: np.ndarray, groups: np.ndarray, count: int, generator: np.random.Generator
) -> np.ndarray:
    """Each example's fold. Groups are dealt out like cards: class by class, the largest first."""
    group_of, sizes, strata = _strata(targets, groups, generator)
    order = np.concatenate([each[np.argsort(-sizes[each], kind="stable")] for each in strata])
    return (np.argsort(order) % count)[group_of]


def _strata(
    targets: np.ndarray, groups: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, tuple[np.ndarray, ...]]:
    """Each example's group, the groups' sizes, and shuffled: negative, mixed and positive ones."""
    _, first, group_of, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    # Ordered by position, so that the split does not depend on what the pictures hash to.
    order = np.argsort(first)
    share = (np.bincount(group_of, targets) / sizes)[order]
    kinds = (share == 0, (share > 0) & (share < 1), share == 1)
    return group_of, sizes, tuple(generator.permutation(order[kind]) for kind in kinds)


def _count(numbers: np.ndarray) -> int:
    """How many are different."""
    return int(np.count_nonzero(np.bincount(numbers)))


def join_groups(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Numbers that are equal for examples which either numbering links, however indirectly."""
    if _count(other) == len(other):
        return one
    left, right = (np.unique(each, return_inverse=True)[1] for each in (one, other))
    return linked(left, right + len(one), 2 * len(one))[left]


def linked(left: np.ndarray, right: np.ndarray, count: int) -> np.ndarray:
    """A number for each of `count` things, equal for those that a chain of these pairs joins."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(left)), (left, right)), shape=(count, count))
    return connected_components(links, directed=False)[1]
