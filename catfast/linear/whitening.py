"""Coordinates in which the logistic objective's curvature is roughly 1 in every direction.

Unscaled, uncentred and correlated columns then cost L-BFGS few extra passes. The curvature is
sketched from a sample of rows; a poor sketch slows a fit but does not change its goal.
"""

import math

import numpy as np
import torch
from torch import Tensor

from catfast.linear.problem import Problem
from catfast.linear.units import Units


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy().astype(np.float64)


class _AllCorrelations:
    """Undoes the correlations of columns of unit length by their Cholesky factor."""

    def __init__(self, spread: Tensor) -> None:
        factor, failed = torch.linalg.cholesky_ex((spread.T @ spread).fill_diagonal_(1))
        identity = torch.eye(len(factor), dtype=factor.dtype, device=factor.device)
        self._inverse = _array(
            identity if failed else torch.linalg.solve_triangular(factor, identity, upper=False)
        )

    def undo(self, vector: np.ndarray, transposed: bool) -> np.ndarray:
        return vector @ self._inverse if transposed else self._inverse @ vector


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


def _row_shares(problem: Problem, inputs: Tensor, point: np.ndarray, floor: float) -> Tensor:
    """What each row contributes to the curvature at `point`."""
    weights, bias = problem.layer(point)
    logits = inputs @ weights[0] * problem.input_scale + bias
    shares = torch.sigmoid(logits) * torch.sigmoid(-logits)
    weight = torch.ones_like(shares) if problem.sample_weight is None else problem.sample_weight
    weight = weight.to(shares) / problem.total_weight
    return (shares + floor * (shares @ weight + 1e-10)) * weight + torch.finfo(shares.dtype).tiny


class Whitening:
    """With `full` it undoes all correlations, at a cost that grows with the columns squared.

    With `exact`, the problem has all the rows, and each counts by its true curvature.
    """

    def __init__(
        self, problem: Problem, units: Units, point: np.ndarray, full: bool, exact: bool
    ) -> None:
        inputs = problem.inputs.to(problem.dtype)
        # In a sketch, a floor keeps a few uncertain rows from deciding it all.
        shares = _row_shares(problem, inputs, point, floor=0 if exact else 0.02)
        total = shares.sum().item()
        # In these units a constant column is exactly zero, and squares do not overflow.
        origin, unit = torch.from_numpy(np.stack([units.centres, units.spreads])).to(inputs)
        spread = (inputs - origin).div_(unit)
        centre = shares @ spread / total if problem.fit_bias else torch.zeros_like(origin)
        spread = spread.sub_(centre).mul_(shares.sqrt()[:, None])
        factors = units.spreads * problem.input_scale
        variances = np.sum([_array(part.square().sum(0)) for part in spread.split(1024)], axis=0)
        self._centre = (_array(origin) + _array(centre) * units.spreads) * problem.input_scale
        # A column that is constant here may vary in a few rows outside the sample.
        variances[variances == 0] = total * 1e-3
        variances *= factors**2

        noise = shares.norm().item() / total  # the relative error of an estimate from these rows
        if not full and not exact:
            # Over many columns, noise adds up to a worse problem than standardised data was to
            # begin with. What may be noise is left alone.
            self._centre[abs(self._centre) < 5 * noise * np.sqrt(variances / total)] = 0
            typical = np.median(variances)
            variances[abs(np.log(variances / typical)) < 7 * noise] = typical
        self._scales = np.sqrt(1.001 * variances + problem.penalty)
        spread = spread.div_(torch.from_numpy(self._scales / factors).to(spread)).float()
        self._correlations = (
            _AllCorrelations(spread) if full else _LeadingCorrelations(spread, noise)
        )
        self._bias_factor = 1 / math.sqrt(total) if problem.fit_bias else 0.0

    def move(self, step: np.ndarray) -> np.ndarray:
        """The change of point that a step in these coordinates makes."""
        weights = self._correlations.undo(step[:-1], transposed=True) / self._scales
        return np.concatenate([weights, [step[-1] * self._bias_factor - self._centre @ weights]])

    def gradient(self, grad: np.ndarray) -> np.ndarray:
        """A gradient by the point, as a gradient in these coordinates."""
        weights = (grad[:-1] - self._centre * grad[-1]) / self._scales
        undone = self._correlations.undo(weights, transposed=False)
        return np.concatenate([undone, grad[-1:] * self._bias_factor])
