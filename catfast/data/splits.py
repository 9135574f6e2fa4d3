"""Stratified splits that keep identical pictures together."""

import hashlib

import numpy as np

from catfast.data.examples import Examples
from catfast.data.pictures import Pictures

FEWEST_TO_SPLIT = 5
"""With fewer different examples of a class than this, all of them are needed for training."""


def fingerprints(pictures: Pictures) -> np.ndarray:
    """Equal for equal pixels."""
    digests = (hashlib.sha256(picture.data).digest()[:16] for picture in pictures.pixels)
    return np.frombuffer(b"".join(digests), "S16")


def identity_groups(examples: Examples) -> np.ndarray:
    """A number for each example, shared by identical pictures. Equal rows are separate cases."""
    if isinstance(examples.inputs, Pictures):
        return np.unique(fingerprints(examples.inputs), return_inverse=True)[1]
    return np.arange(len(examples))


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
