"""Coordinates in which the logistic objective's curvature is roughly 1 in every direction.

Unscaled, uncentred and correlated columns then cost L-BFGS few extra passes. The curvature is
sketched from a sample of rows; a poor sketch slows a fit but does not change its goal.
"""

import math

import torch
from torch import Tensor

from catfast.optim.logistic_problem import Problem


class _AllCorrelations:
    """Undoes the correlations of columns of unit length by their Cholesky factor."""

    def __init__(self, spread: Tensor) -> None:
        factor, failed = torch.linalg.cholesky_ex((spread.T @ spread).fill_diagonal_(1))
        self._factor = (torch.eye(len(factor)) if failed else factor).to("cpu", torch.float64)

    def undo(self, vector: Tensor, transposed: bool) -> Tensor:
        factor = self._factor.T if transposed else self._factor
        return torch.linalg.solve_triangular(factor, vector[:, None], upper=transposed)[:, 0]


class _LeadingCorrelations:
    """Undoes only the strongest few directions, which a randomised range finder gives cheaply."""

    def __init__(self, spread: Tensor, noise: float) -> None:
        rows, columns = spread.shape
        generator = torch.Generator().manual_seed(0)
        basis = torch.randn(columns, min(48, rows, columns), generator=generator).to(spread)
        for _ in range(2):
            basis = torch.linalg.qr(spread.T @ (spread @ basis)).Q
        projected = spread @ basis
        strengths, rotation = torch.linalg.eigh(projected.T @ projected)
        # Sampling alone spreads the eigenvalues of uncorrelated columns up to this edge.
        real = strengths > 1.2 * (1 + noise * math.sqrt(columns)) ** 2
        self._directions = (basis @ rotation[:, real]).to("cpu", torch.float64)
        rest = max(1 - strengths[real].sum().item() / columns, 0.01)
        self._gain = 1 / math.sqrt(rest)
        self._gains = strengths[real].to(self._directions).rsqrt()

    def undo(self, vector: Tensor, transposed: bool) -> Tensor:
        along = vector @ self._directions
        return vector * self._gain + self._directions @ (along * (self._gains - self._gain))


def _row_shares(problem: Problem, inputs: Tensor, point: Tensor) -> Tensor:
    """What each row contributes to the curvature at `point`."""
    logits = inputs @ point[:-1] * problem.input_scale + point[-1]
    shares = torch.sigmoid(logits) * torch.sigmoid(-logits)
    weight = torch.ones_like(shares) if problem.sample_weight is None else problem.sample_weight
    weight = weight.to(shares) / problem.total_weight
    # The floor keeps a few uncertain rows from deciding the whole sketch.
    return (shares + 0.02 * (shares @ weight) + 1e-12) * weight + 1e-30


class Whitening:
    """With `full` it undoes all correlations, at a cost that grows with the columns squared."""

    def __init__(self, problem: Problem, point: Tensor, full: bool) -> None:
        inputs = problem.inputs.to(problem.dtype)
        shares = _row_shares(problem, inputs, point.to(inputs))
        total = shares.sum().item()
        centre = shares @ inputs / total if problem.fit_bias else torch.zeros_like(inputs[0])
        spread = (inputs - centre).mul_(shares.sqrt()[:, None] * problem.input_scale)
        variances = (
            torch.stack([part.square().sum(0) for part in spread.split(512)]).sum(0).to(point)
        )
        self._centre = centre.to(point) * problem.input_scale
        # A column that is constant here may vary in a few rows outside the sample.
        variances[variances <= total * (1e-6 * self._centre) ** 2] = total * 1e-3

        noise = shares.norm().item() / total  # the relative error of an estimate from these rows
        if not full:
            # Over many columns, noise adds up to a worse problem than standardised data was to
            # begin with. What may be noise is left alone.
            self._centre[self._centre.abs() < 5 * noise * (variances / total).sqrt()] = 0
            typical = variances.median()
            variances[(variances / typical).log().abs() < 7 * noise] = typical
        self._scales = (1.001 * variances + problem.penalty).sqrt()
        spread = spread.div_(self._scales.to(spread)).float()
        self._correlations = (
            _AllCorrelations(spread) if full else _LeadingCorrelations(spread, noise)
        )
        self._bias_factor = 1 / math.sqrt(total) if problem.fit_bias else 0.0

    def move(self, step: Tensor) -> Tensor:
        """The change of point that a step in these coordinates makes."""
        weights = self._correlations.undo(step[:-1], transposed=True) / self._scales
        return torch.cat((weights, step[-1:] * self._bias_factor - self._centre @ weights))

    def gradient(self, grad: Tensor) -> Tensor:
        """A gradient by the point, as a gradient in these coordinates."""
        weights = (grad[:-1] - self._centre * grad[-1]) / self._scales
        return torch.cat(
            (self._correlations.undo(weights, transposed=False), grad[-1:] * self._bias_factor)
        )
