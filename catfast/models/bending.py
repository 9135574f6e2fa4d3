"""The curves of `lr`: which of a table's numbers have an effect that is not straight, and how."""

import numpy as np
import torch
from torch import Tensor

from catfast.models.base import TensorData, as_tensor
from catfast.models.curves import pieces
from catfast.models.survey import survey

_MOST_COLUMNS, _MOST_CURVES = 128, 32
_SPREADS = (0.125, 0.25, 0.5, 1.0, 2.0)
"""How far a piece may rise apart from the column's line, in log odds. One is chosen for each."""
_LEAST_EVIDENCE = 2.0
"""The logarithm of the Bayes factor that a curve needs over a line."""


def find_curves(train: TensorData) -> dict[str, Tensor]:
    """The tensors of `curve_shapes`, or none if lines will do.

    Each curve is 0 at 0, has a deviation of 1, and rises on the whole. So it can stand in for its
    column's standard score, and its weight means the same.
    """
    found = survey(train, _MOST_COLUMNS)
    values, labels, knots = as_tensor(found.values), as_tensor(found.labels).float(), found.knots()
    numbers = np.flatnonzero(knots[:, 1] < knots[:, -1])
    if not len(numbers):
        return {}

    def shares(column: int) -> Tensor:
        return pieces(values[column, None], as_tensor(knots[column, None]))[0]

    weight, bias = _fit(values, labels)
    chances = torch.sigmoid(weight @ values + bias)
    evidence, spreads = torch.stack(
        [_evidence(values[column], shares(column), labels, chances) for column in numbers.tolist()]
    ).max(1)
    best = evidence.argsort(descending=True, stable=True)[:_MOST_CURVES]
    best = best[evidence[best] > _LEAST_EVIDENCE].sort().values
    if not len(best):
        return {}

    bent, spreads = numbers[best.numpy()], torch.tensor(_SPREADS)[spreads[best], None]
    scaled = [shares(column) * spread for column, spread in zip(bent, spreads, strict=True)]
    weight, _ = _fit(torch.cat([values, *scaled]), labels)
    own_knots = as_tensor(knots[bent])
    rises = (
        weight[len(values) :].view(len(bent), -1) * spreads + weight[bent, None] * own_knots.diff()
    )
    rises *= own_knots.diff() > 0
    for own, column in zip(rises, bent, strict=True):
        curve = own @ shares(column)
        trend = (curve - curve.mean()) @ values[column]
        own /= curve.std().clamp(min=1e-6).copysign(trend)
    starts = -rises[:, None] @ pieces(torch.zeros(len(bent), 1), own_knots)
    columns = as_tensor(found.columns[bent])
    return {"columns": columns, "knots": own_knots, "starts": starts, "rises": rises[:, None]}


def _fit(values: Tensor, labels: Tensor) -> tuple[Tensor, float]:
    from catfast.linear.lbfgs import fit_logistic

    fit = fit_logistic(values.T.contiguous(), labels, tolerance=1e-3)
    return fit.weight.float(), fit.bias


def _evidence(values: Tensor, shares: Tensor, labels: Tensor, chances: Tensor) -> Tensor:
    """For each of `_SPREADS`, by Laplace's approximation around the straight fit."""
    basis = torch.cat([torch.ones(1, len(values)), values[None], shares]).double()
    slopes = basis @ (labels - chances).double()
    curvature = basis * (chances * (1 - chances)) @ basis.T
    # The bias and the column's line are free to move too.
    followed = torch.linalg.solve(curvature[:2, :2] + torch.eye(2), curvature[:2, 2:]).T
    strengths, directions = torch.linalg.eigh(curvature[2:, 2:] - followed @ curvature[:2, 2:])
    pulls = (slopes[2:] - followed @ slopes[:2]) @ directions
    variances = torch.tensor(_SPREADS)[:, None].square()
    ratios = 1 + variances * strengths
    return (variances * pulls.square() / ratios - ratios.log()).sum(1) / 2
