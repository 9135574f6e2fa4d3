"""Each column's usual value and spread, which a few wild cells cannot move."""

import numpy as np
from torch import Tensor

from catfast.linear.problem import Problem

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
        columns = _by_column(problem.sample(_ROWS).inputs)
        middle = np.sort(columns)[:, columns.shape[1] // 2]
        self.centres = middle if problem.fit_bias else np.zeros_like(middle)
        self.spreads, counts = _spreads(columns - self.centres[:, None])
        self._unsure = counts < _FEWEST_DEVIATIONS
        self.spreads[self._unsure] = self.spreads[self._unsure].clip(max=1)

    def is_flat(self, grad: np.ndarray, tolerance: float) -> bool:
        """Whether the objective's slope is within `tolerance` along each column, by its spread.

        A column that the sample saw little of is measured on all rows before it counts as steep.
        """
        problem = self._problem
        if not problem.fit_bias:
            grad = np.append(grad[:-1], 0)
        centred = abs(grad[:-1] - self.centres * problem.input_scale * grad[-1])

        def steep() -> np.ndarray:
            scales = np.hypot(self.spreads * problem.input_scale, problem.penalty**0.5)
            return np.flatnonzero(~(centred <= tolerance * scales))

        columns = steep()
        if abs(grad[-1]) > tolerance or not self._unsure[columns].all():
            return False
        for column in columns:
            values = _by_column(problem.inputs[:, column, None])
            self.spreads[column] = _spreads(values - self.centres[column])[0][0]
        self._unsure[columns] = False
        return not len(columns) or not len(steep())
