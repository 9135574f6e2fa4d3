"""L-BFGS, for a convex function in coordinates where its curvature is roughly 1.

SciPy's takes longer over an iteration than the kernel does over a small table, and gives up where
rounding hides a change in the value but the gradient still shows the way.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

_MEMORY = 20
_MOST_TRIALS = 40
_ENOUGH_DECREASE, _FLAT_ENOUGH = 1e-4, 0.9  # Wolfe's conditions


class Visit(NamedTuple):
    position: np.ndarray
    value: float
    gradient: np.ndarray
    extra: Any  # whatever else the function found there


def iterate(visit: Callable[[np.ndarray], Visit], here: Visit, noise: float) -> Iterator[Visit]:
    """Yields each iteration's point, until no step is better. `noise` is the values' precision."""
    history, direction = _History(len(here.position)), -here.gradient
    while there := search_line(visit, here, direction, noise):
        yield there
        direction, here = history.advance(here, there), there


class _History:
    """The last steps and the changes of gradient over them, in Byrd, Nocedal and Schnabel's form.

    A direction costs two products with one matrix, where the usual recursion takes six array
    operations for each step. The newest pair takes the place of the oldest.
    """

    def __init__(self, size: int) -> None:
        self._pairs = np.empty((_MEMORY, 2, size))
        self._count, self._scale = 0, 1.0
        self._along = np.zeros((_MEMORY, 2))  # the pairs times the last gradient
        self._changes = np.zeros((_MEMORY, _MEMORY))  # the changes times each other
        self._curvatures = np.zeros(_MEMORY)  # each step times its change
        # Of the matrix of each step times each change that is no older.
        self._inverse = np.zeros((_MEMORY, _MEMORY))

    def advance(self, here: Visit, there: Visit) -> np.ndarray:
        """Remembers the step, and returns the direction of the next."""
        step, change = there.position - here.position, there.gradient - here.gradient
        curvature, slot = float(step @ change), self._count % _MEMORY
        if curvature > 0:
            self._pairs[slot, 0], self._pairs[slot, 1] = step, change
            self._count += 1
        kept = min(self._count, _MEMORY)
        pairs = self._pairs[:kept].reshape(2 * kept, len(step))
        before, along = self._along, np.zeros((_MEMORY, 2))
        along[:kept] = (pairs @ there.gradient).reshape(kept, 2)
        self._along, inverse = along, self._inverse
        if curvature > 0:
            by_steps, by_changes = (along - before).T
            by_changes[slot] = change @ change
            self._changes[slot] = self._changes[:, slot] = by_changes
            inverse[slot] = inverse[:, slot] = 0
            inverse[:, slot] = inverse @ by_steps / -curvature
            inverse[slot, slot], self._curvatures[slot] = 1 / curvature, curvature
            self._scale = curvature / by_changes[slot]
        scale, first = self._scale, inverse @ along[:, 0]
        amounts = np.empty((_MEMORY, 2))
        amounts[:, 0] = (
            scale * (along[:, 1] - self._changes @ first) - self._curvatures * first
        ) @ inverse
        amounts[:, 1] = scale * first
        return amounts[:kept].ravel() @ pairs - scale * there.gradient


def search_line(
    visit: Callable[[np.ndarray], Visit],
    here: Visit,
    direction: np.ndarray,
    noise: float,
    tilt: float = 0.0,
    longest: float = math.inf,
) -> Visit | None:
    """`tilt` is the slope of a term that the values have and the gradients lack."""
    slope = float(here.gradient @ direction) + tilt
    if not -math.inf < slope < 0:
        return None
    short, long, length = 0.0, math.inf, 1.0
    for _ in range(_MOST_TRIALS):
        there = visit(here.position + length * direction)
        rise, new_slope = there.value - here.value, float(there.gradient @ direction) + tilt
        is_level = rise <= noise * here.value and new_slope <= -_FLAT_ENOUGH * slope
        if not (rise <= _ENOUGH_DECREASE * length * slope or is_level):
            long = length
        elif new_slope < _FLAT_ENOUGH * slope and length < longest:
            short = length
        else:
            return there
        if long == math.inf:
            length = min(4 * length, longest)
        elif short:
            length = math.sqrt(short * long)
        else:
            # The least of a parabola through what is known, within bounds.
            share = slope * length / (2 * (slope * length - rise)) if rise > slope * length else 0
            length *= min(max(0.01, share), 0.5)
    return None
