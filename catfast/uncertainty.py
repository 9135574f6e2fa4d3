"""How far chance alone moves a score: resampling by group, intervals and tests."""

import math

import numpy as np

SIGNIFICANCE = 0.05
_Z_95 = 1.959963984540054
_MOST_BLOCKS = 500


def count_groups(groups: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(groups)))


def blocks_of(groups: np.ndarray) -> np.ndarray:
    """Each example's block, from 0 up: its group or, of very many groups, a random few together."""
    _, first, group_of = np.unique(groups, return_index=True, return_inverse=True)
    blocks = np.empty(len(first), np.int64)
    # By position, so that the result does not depend on how the groups are numbered.
    blocks[np.argsort(first)] = np.random.default_rng(0).permutation(len(first)) % _MOST_BLOCKS
    return blocks[group_of]


def counts_without_each(blocks: np.ndarray, cells: np.ndarray, length: int) -> np.ndarray:
    """The jackknife's resamples: for each block, the other blocks' examples in each cell."""
    counts = np.bincount(blocks * length + cells, minlength=(blocks.max() + 1) * length)
    by_block = counts.reshape(-1, length)
    return by_block.sum(0) - by_block


def jackknife_variance(resampled: np.ndarray) -> float:
    """Of a score, from its value without each block. NaN if the blocks cannot tell."""
    count = len(resampled)
    if count < 4:
        return math.nan
    # The last factor is the variance of Student's t, since few blocks give an uncertain estimate.
    return float((count - 1) * resampled.var() * (count - 1) / (count - 3))


def wilson_interval(share: float, trials: float) -> list[float]:
    centre = share * trials + _Z_95**2 / 2
    spread = _Z_95 * math.sqrt(trials * share * (1 - share) + _Z_95**2 / 4)
    low, high = ((centre + side * spread) / (trials + _Z_95**2) for side in (-1, 1))
    return [min(max(low, 0.0), share), max(min(high, 1.0), share)]


def normal_p_value(difference: float, variance: float) -> float:
    return math.erfc(abs(difference) / math.sqrt(2 * variance)) if variance > 0 else 1.0


def mcnemar(first_right: np.ndarray, second_right: np.ndarray, groups: np.ndarray) -> float:
    """The exact two-sided p-value, from the examples that just one of two models gets right.

    As far as those of a group go the same way, they count as one.
    """
    lead = first_right.astype(int) - second_right
    by_group = np.bincount(groups, lead)
    repeats = max(1, (by_group**2).sum() / max(1, np.count_nonzero(lead)))
    first, second = (round(np.count_nonzero(lead == side) / repeats) for side in (1, -1))
    count = first + second
    wins = np.arange(1, min(first, second) + 1)
    log_ways = np.concatenate([[0], np.cumsum(np.log((count - wins + 1) / wins))])
    return min(1.0, 2 * float(np.exp(log_ways - count * math.log(2)).sum()))
