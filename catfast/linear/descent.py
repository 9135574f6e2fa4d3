"""L-BFGS, for a convex function in coordinates where its curvature is roughly 1.

SciPy's takes longer over an iteration than the kernel does over a small table, and gives up where
rounding hides a change in the value but the gradient still shows the way.
"""

import math
from collections import deque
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
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
    while there := _search_line(visit, here, _direction(here.gradient, history), noise):
        step, change = there.position - here.position, there.gradient - here.gradient
        if (curvature := float(step @ change)) > 0:
            history.append((step, change, curvature))
        yield (here := there)


def _direction(
    gradient: np.ndarray, history: deque[tuple[np.ndarray, np.ndarray, float]]
) -> np.ndarray:
    direction, amounts = -gradient, []
    for step, change, curvature in reversed(history):
        amounts.append(step @ direction / curvature)
        direction -= amounts[-1] * change
    if history:
        _, change, curvature = history[-1]
        direction *= curvature / (change @ change)
    for step, change, curvature in history:
        direction += (amounts.pop() - change @ direction / curvature) * step
    return direction


def _search_line(
    visit: Callable[[np.ndarray], Visit], here: Visit, direction: np.ndarray, noise: float
) -> Visit | None:
    slope = float(here.gradient @ direction)
    if not -math.inf < slope < 0:
        return None
    short, long, length = 0.0, math.inf, 1.0
    for _ in range(_MOST_TRIALS):
        there = visit(here.position + length * direction)
        rise, new_slope = there.value - here.value, float(there.gradient @ direction)
        is_level = rise <= noise * here.value and new_slope <= -_FLAT_ENOUGH * slope
        if not (rise <= _ENOUGH_DECREASE * length * slope or is_level):
            long = length
        elif new_slope < _FLAT_ENOUGH * slope:
            short = length
        else:
            return there
        if long == math.inf:
            length *= 4
        elif short:
            length = math.sqrt(short * long)
        else:
            # The least of a parabola through what is known, within bounds.
            share = slope * length / (2 * (slope * length - rise)) if rise > slope * length else 0
            length *= min(max(0.01, share), 0.5)
    return None
