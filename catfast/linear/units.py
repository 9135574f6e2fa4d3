"""Each column's usual value and spread, which a few wild cells cannot move."""

import numpy as np
from torch import Tensor

from catfast.linear.orthants import steepest_slopes
from catfast.linear.problem import Problem
from catfast.linear.sparse import SparseProblem

_ROWS = 64
_FEWEST_DEVIATIONS = 6


def _by_column(inputs: Tensor) -> np.ndarray:
    return np.array(inputs.cpu().numpy().T, np.float64, order="C")


def _spreads(deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lower quartile of each column's deviations that are not zero, and how many those are."""
    ordered = np.sort(abs(deviations))
    columns, rows = ordered.shape
    counts = np.count_nonzero(ordered, axis=1)
    quartiles = ordered[np.arange(columns), np.minimum(rows - counts + counts // 4, rows - 1)]
    return np.where(counts > 0, quartiles, 1), counts


class Units:
    """`centres` and `spreads` are in the units of the stored inputs."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        columns = _by_column(problem.sample(_ROWS).block())
        middle = np.sort(columns)[:, columns.shape[1] // 2]
        common, count = problem.common, problem.inputs.shape[1]
        self.centres, self._unsure = np.zeros(count), np.ones(count, bool)
        self.spreads = np.ones(count)
        if isinstance(problem, SparseProblem):
            self.spreads = np.sqrt(problem.densities)
        if problem.fit_bias:
            self.centres[common] = middle
        spreads, counts = _spreads(columns - self.centres[common, None])
        self._unsure[common] = unsure = counts < _FEWEST_DEVIATIONS
        self.spreads[common] = np.where(unsure, spreads.clip(max=1), spreads)

    def is_flat(self, point: np.ndarray, grad: np.ndarray, tolerance: float) -> bool:
        """Whether the objective's slope is within `tolerance` along each column, by its spread.

        A column that the sample saw little of is measured on all rows before it counts as steep.
        """
        problem = self._problem
        if not problem.fit_bias:
            grad = np.append(grad[:-1], 0)
        centred = grad[:-1] - self.centres * problem.input_scale * grad[-1]
        if problem.l1:
            centred = steepest_slopes(point[:-1], centred, problem.l1)

        def steep() -> np.ndarray:
            scales = np.sqrt((self.spreads * problem.input_scale) ** 2 + problem.l2)
            return np.flatnonzero(~(abs(centred) <= tolerance * scales))

        columns = steep()
        if abs(grad[-1]) > tolerance or not self._unsure[columns].all():
            return False
        if not len(columns):
            return True
        self._measure(columns)
        return not len(steep())

    def _measure(self, columns: np.ndarray) -> None:
        problem = self._problem
        self._unsure[columns] = False
        if isinstance(problem, SparseProblem):
            self.spreads[columns] = problem.spreads(columns, self.centres[columns])
            return
        for column in columns:
            values = _by_column(problem.inputs[:, column, None])
            self.spreads[column] = _spreads(values - self.centres[column])[0][0]
