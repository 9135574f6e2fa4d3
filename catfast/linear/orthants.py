"""L-BFGS for a convex function plus an L1 term, which leaves exact zeros.

The term is linear while no coordinate changes its sign. Each iteration keeps to one such orthant:
it lowers a quadratic model there, where coordinates stop at zero, and searches the line to that
point. Unlike in OWL-QN, the other coordinates make up for those that stop, which matters when
columns are correlated.
"""

from collections.abc import Callable, Iterator

import numpy as np

from catfast.linear.descent import Visit, search_line

_MEMORY = 10
_MOST_FACES = 8  # how often an iteration stops more coordinates and solves for the others


def steepest_slopes(
    position: np.ndarray, gradient: np.ndarray, l1: np.ndarray | float
) -> np.ndarray:
    """The gradient with the L1 term. It is zero where that term holds a coordinate at zero."""
    held = np.minimum(np.maximum(-gradient, -l1), l1)
    return gradient + np.where(position == 0, held, np.copysign(l1, position))


class Curvature:
    """BFGS updates of a multiple of I + F'F, where F's rows are orthogonal and only in `columns`.

    On any set of coordinates it is scale * I + V' inv(middle) V, for a V of few rows, so that
    solving with it is cheap. The newest step takes the place of the oldest.
    """

    def __init__(self, size: int, columns: np.ndarray, factor: np.ndarray) -> None:
        self._columns, self._factor = columns, factor
        self._shrinks = 1 / (1 + np.square(factor).sum(1))
        self._pairs = np.empty((2 * _MEMORY, size))  # (I + F'F) step, and the change of gradient
        self._products = np.zeros((2 * _MEMORY, 2 * _MEMORY))  # with steps that are no older
        self.forget()

    def forget(self) -> None:
        self.steps, self.scale = 0, 1.0

    def remember(self, step: np.ndarray, change: np.ndarray) -> None:
        curvature = float(step @ change)
        if not curvature > 0:
            return
        slot, self.steps = 2 * (self.steps % _MEMORY), self.steps + 1
        kept, step = 2 * min(self.steps, _MEMORY), step / curvature**0.5
        self._pairs[slot], self._pairs[slot + 1] = step, change / curvature**0.5
        self._pairs[slot, self._columns] += self._factor @ step[self._columns] @ self._factor
        products = self._products[:kept, :kept]
        products[slot] = products[:, slot] = self._pairs[:kept] @ step
        products[slot + 1] = products[:, slot + 1] = 0
        # The usual scale, change' inv(I + F'F) change, of the coordinates that moved.
        felt = change * (step != 0)
        along = self._factor @ felt[self._columns]
        self.scale = (felt @ felt - along**2 @ self._shrinks) / curvature

    def on(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """V and the middle matrix, for the coordinates of a mask."""
        rank, kept = len(self._factor), 2 * min(self.steps, _MEMORY)
        chosen, is_free = np.flatnonzero(free), free[self._columns]
        vectors = np.zeros((rank + kept, len(chosen)))
        vectors[:rank, chosen.searchsorted(self._columns[is_free])] = self._factor[:, is_free]
        self._pairs[:kept].take(chosen, axis=1, out=vectors[rank:], mode="clip")
        middle = np.eye(rank + kept) / self.scale
        middle[rank:, rank:] = self._products[:kept, :kept] / -self.scale
        changes = np.arange(rank + 1, rank + kept, 2)
        middle[changes, changes] = 1
        return vectors, middle


def iterate_in_orthants(
    visit: Callable[[np.ndarray], Visit],
    here: Visit,
    l1: np.ndarray,
    model: Curvature,
    noise: float,
) -> Iterator[tuple[Visit, np.ndarray]]:
    """Yields the start and each iteration's point with its steepest slopes, while steps help.

    The visits' values have the L1 term, and their gradients do not.
    """
    while True:
        slopes = steepest_slopes(here.position, here.gradient, l1)
        yield here, slopes
        while not (there := _step(visit, here, slopes, l1, model, noise)):
            if not model.steps:
                return
            model.forget()
        model.remember(there.position - here.position, there.gradient - here.gradient)
        here = there


def _step(
    visit: Callable[[np.ndarray], Visit],
    here: Visit,
    slopes: np.ndarray,
    l1: np.ndarray,
    model: Curvature,
    noise: float,
) -> Visit | None:
    free = (here.position != 0) | (slopes != 0)
    position, slopes, l1 = here.position[free], slopes[free], l1[free]
    signs = np.sign(np.where(position == 0, -slopes, position)) * (l1 > 0)
    try:
        step = _lower_model(*model.on(free), model.scale, position, slopes, signs)
    except np.linalg.LinAlgError:
        return None
    direction = np.zeros_like(here.position)
    direction[free] = step
    # A model that is too steep may be followed further, as far as the first zero.
    longest = _reaches(position, step, signs).min(initial=np.inf)
    return search_line(visit, here, direction, noise, float(l1 * signs @ step), longest)


def _reaches(position: np.ndarray, step: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """How much of the step takes each coordinate to zero."""
    return np.where(signs * step < 0, -position / step, np.inf)


def _lower_model(
    vectors: np.ndarray,
    middle: np.ndarray,
    scale: float,
    position: np.ndarray,
    slopes: np.ndarray,
    signs: np.ndarray,
) -> np.ndarray:
    """A step that changes no sign, by projected Newton steps on the model."""
    inverse, system = np.linalg.inv(middle), scale * middle + vectors @ vectors.T
    step, moving = np.zeros_like(position), np.ones(len(position), bool)
    for _ in range(_MOST_FACES):
        pull = slopes * moving
        newton = (np.linalg.solve(system, vectors @ pull) @ vectors - pull) * moving / scale
        reaches = _reaches(position + step, newton, signs)
        first = reaches.min(initial=np.inf)
        if first >= 1:
            step += newton
            break
        for length in (1, 0.5, 0.2, 0.05, 0.01, 0):
            stopped = reaches <= max(length, first)
            move = np.where(stopped, -position - step, max(length, first) * newton)
            along = vectors @ move
            if (
                length <= first
                or 2 * slopes @ move + scale * move @ move + along @ inverse @ along < 0
            ):
                break
        step, slopes = step + move, slopes + scale * move + inverse @ along @ vectors
        moving &= ~stopped
        system -= vectors[:, stopped] @ vectors[:, stopped].T
    return np.where(moving & (signs * (position + step) >= 0), step, -position)
