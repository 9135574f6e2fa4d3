"""Coordinates in which the logistic objective's curvature is roughly 1 in every direction.

Unscaled, uncentred and correlated columns then cost L-BFGS few extra passes. The curvature is
sketched from a sample of rows; a poor sketch slows a fit but does not change its goal.
"""

import math

import numpy as np
import torch
from torch import Tensor

from catfast.linear.problem import Problem
from catfast.linear.sparse import SparseProblem
from catfast.linear.units import Units

_MOST_LEADING = 100


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy().astype(np.float64)


class _AllCorrelations:
    """Undoes the correlations of columns of unit length by their Cholesky factor."""

    def __init__(self, spread: Tensor) -> None:
        self._matrix = (spread.T @ spread).fill_diagonal_(1)
        factor, failed = torch.linalg.cholesky_ex(self._matrix)
        identity = torch.eye(len(factor), dtype=factor.dtype, device=factor.device)
        self._inverse = _array(
            identity if failed else torch.linalg.solve_triangular(factor, identity, upper=False)
        )

    def undo(self, vector: np.ndarray, transposed: bool) -> np.ndarray:
        return vector @ self._inverse if transposed else self._inverse @ vector

    def leading(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The strongest directions, as columns; their strengths; and one for all the others."""
        strengths, directions = np.linalg.eigh(_array(self._matrix))
        strengths = strengths.clip(min=1e-4)
        weak = max(np.count_nonzero(strengths < 3 * strengths[0]), len(strengths) - _MOST_LEADING)
        return directions[:, weak:], strengths[weak:], strengths[:weak].mean()


class _LeadingCorrelations:
    """Undoes only the strongest few directions, which a randomised range finder gives cheaply."""

    def __init__(self, spread: Tensor, noise: float) -> None:
        rows, columns = spread.shape
        draws = np.random.default_rng(0).standard_normal(
            (columns, min(32, rows, columns)), "float32"
        )
        basis = torch.from_numpy(draws).to(spread)
        for _ in range(2):
            basis = torch.linalg.qr(spread.T @ (spread @ basis)).Q
        projected = spread @ basis
        strengths, rotation = torch.linalg.eigh(projected.T @ projected)
        # Sampling alone spreads the eigenvalues of uncorrelated columns up to this edge.
        real = strengths > 1.2 * (1 + noise * math.sqrt(columns)) ** 2
        self._directions = _array(basis @ rotation[:, real])
        rest = max(1 - strengths[real].sum().item() / columns, 0.01)
        self._gain = 1 / math.sqrt(rest)
        self._gains = _array(strengths[real].rsqrt())

    def undo(self, vector: np.ndarray, transposed: bool) -> np.ndarray:
        along = vector @ self._directions
        return vector * self._gain + self._directions @ (along * (self._gains - self._gain))

    def leading(self) -> tuple[np.ndarray, np.ndarray, float]:
        return self._directions, self._gains**-2, self._gain**-2


class Whitening:
    """With `full` it undoes all correlations, at a cost that grows with the columns squared.

    The sketch is of the common columns in so many `rows`. With `exact`, those are all the rows, and
    each counts by its true curvature.
    """

    def __init__(
        self, problem: Problem, rows: int, units: Units, point: np.ndarray, full: bool, exact: bool
    ) -> None:
        sample, self.common = problem.sample(rows), problem.common
        inputs = sample.block().to(problem.dtype)
        centres, spreads = units.centres[self.common], units.spreads[self.common]
        # In a sketch, a floor keeps a few uncertain rows from deciding it all.
        floor = 0 if exact else 0.02
        shares = sample.shares(point, floor)
        total = shares.sum().item()
        # In these units a constant column is exactly zero, and squares do not overflow.
        origin, unit = torch.from_numpy(np.stack([centres, spreads])).to(inputs)
        spread = (inputs - origin).div_(unit)
        centre = shares @ spread / total if problem.fit_bias else torch.zeros_like(origin)
        spread = spread.sub_(centre).mul_(shares.sqrt()[:, None])
        factors = spreads * problem.input_scale
        variances = np.sum([_array(part.square().sum(0)) for part in spread.split(1024)], axis=0)
        self.centre = (_array(origin) + _array(centre) * spreads) * problem.input_scale
        # A column that is constant here may vary in a few rows outside the sample.
        variances[variances == 0] = total * 1e-3
        variances *= factors**2

        noise = shares.norm().item() / total  # the relative error of an estimate from these rows
        if not full and not exact:
            # Over many columns, noise adds up to a worse problem than standardised data was to
            # begin with. What may be noise is left alone.
            self.centre[abs(self.centre) < 5 * noise * np.sqrt(variances / total)] = 0
            typical = np.median(variances)
            variances[abs(np.log(variances / typical)) < 7 * noise] = typical
        # The annotation spares mypy a minute among NumPy's overloads.
        curvatures: np.ndarray = 1.001 * variances + problem.l2[self.common]
        self.scales = np.sqrt(curvatures)
        spread = spread.div_(torch.from_numpy(self.scales / factors).to(spread)).float()
        self.correlations = (
            _AllCorrelations(spread) if full else _LeadingCorrelations(spread, noise)
        )
        self.bias_factor = 1 / math.sqrt(total) if problem.fit_bias else 0.0
        if isinstance(problem, SparseProblem):
            self._add_rare_columns(problem, point, floor)

    def _add_rare_columns(self, problem: SparseProblem, point: np.ndarray, floor: float) -> None:
        """They are centred and scaled by all the rows, since a sample would miss most of them."""
        centres, variances = problem.moments(point, floor)
        scales = np.sqrt(variances + problem.l2)
        scales[~(scales > 0)] = 1
        centres[self.common], scales[self.common] = self.centre, self.scales
        self.centre, self.scales = centres, scales

    def undo_correlations(self, vector: np.ndarray, transposed: bool) -> np.ndarray:
        """In place, for a vector that begins with an element for each column."""
        vector[self.common] = self.correlations.undo(vector[self.common], transposed)
        return vector

    def move(self, step: np.ndarray) -> np.ndarray:
        """The change of point that a step in these coordinates makes."""
        change = step.copy()
        weights = self.undo_correlations(change[:-1], transposed=True)
        weights /= self.scales
        change[-1] = step[-1] * self.bias_factor - self.centre @ weights
        return change

    def gradient(self, grad: np.ndarray) -> np.ndarray:
        """A gradient by the point, as a gradient in these coordinates."""
        result = self.standard_gradient(grad)
        self.undo_correlations(result[:-1], transposed=False)
        return result

    def standard_gradient(self, grad: np.ndarray) -> np.ndarray:
        """As `gradient`, with the columns only centred and scaled."""
        result = grad.copy()
        result[:-1] -= self.centre * grad[-1]
        result[:-1] /= self.scales
        result[-1] *= self.bias_factor
        return result
