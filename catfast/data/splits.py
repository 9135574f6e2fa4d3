"""Stratified splits that keep groups of examples together."""

import numpy as np

FEWEST_TO_SPLIT = 5
"""With fewer different examples of a class than this, all of them are needed for training."""


def hold_out(
    targets: np.ndarray, groups: np.ndarray, share: float, generator: np.random.Generator
) -> np.ndarray:
    """A mask over about `share` of each class, in whole groups; empty if a class is too small."""
    _, first, group_of, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    # Ordered by position, so that the split does not depend on what the pictures hash to.
    by_position = np.argsort(first)
    classes = [by_position[targets[first[by_position]] == target] for target in (0, 1)]
    held = np.zeros(len(first), bool)
    if share > 0 and min(map(len, classes)) >= FEWEST_TO_SPLIT:
        for members in classes:
            members = generator.permutation(members)
            running = np.cumsum(sizes[members])
            count = np.abs(running[:-1] - share * running[-1]).argmin() + 1
            held[members[:count]] = True
    return held[group_of]
