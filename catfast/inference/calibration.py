"""From a network's logits to the log odds that held-out examples bear out."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from catfast.metrics import log_odds, losses, sigmoid
from catfast.schema import Schema, Stored

_FREEDOM = 3
"""Of the prior, a Student's t: its heavy tails let it give way where the examples contradict it."""
_MOST_STEPS = 100
_SMALLEST_STEP = 1e-4


@dataclass(frozen=True)
class Calibration(Stored):
    """Platt's scaling. The slope is positive, so the order of the examples stays."""

    slope: float = 1.0
    offset: float = 0.0

    schema = Schema(slope=float, offset=float)

    def __call__(self, logits: Any) -> Any:
        """Takes an array or a tensor."""
        return logits * self.slope + self.offset


class Prior(NamedTuple):
    """What is expected of a model's logits before any held-out example is seen."""

    neutral: float
    """The logit of an example that tells nothing."""
    slope: float
    slope_spread: float
    """Of its logarithm."""
    offset_spread: float


def calibrate(
    logits: np.ndarray, targets: np.ndarray, weights: np.ndarray, share: float, prior: Prior
) -> Calibration:
    """The most probable scaling for data with this share of positives.

    The prior keeps it sound when the examples are few, perfectly separated, or none.
    """
    evidence, base = logits - prior.neutral, log_odds(share)
    expected = np.array([math.log(prior.slope), 0.0])
    widths = _FREEDOM * np.square([prior.slope_spread, prior.offset_spread])

    def objective(point: np.ndarray) -> float:
        fit = weights * losses(targets, math.exp(point[0]) * evidence + base + point[1])
        return fit.sum() + (_FREEDOM + 1) / 2 * np.log1p((point - expected) ** 2 / widths).sum()

    def gauss_newton_step(point: np.ndarray) -> np.ndarray:
        scaled = math.exp(point[0]) * evidence
        chances = sigmoid(scaled + base + point[1])
        jacobian = np.stack([scaled, np.ones_like(scaled)])
        pull = (_FREEDOM + 1) / (widths + (point - expected) ** 2)
        gradient = (jacobian * (weights * (chances - targets))).sum(1) + pull * (point - expected)
        curvature = np.einsum("in,jn->ij", jacobian * (weights * chances * (1 - chances)), jacobian)
        step = np.linalg.lstsq(curvature + np.diag(pull), gradient, rcond=None)[0]
        return step / max(1, np.abs(step).max())

    point, value = expected, objective(expected)
    for _ in range(_MOST_STEPS):
        step = gauss_newton_step(point)
        while np.abs(step).max() > _SMALLEST_STEP and (lower := objective(point - step)) >= value:
            step /= 2
        if np.abs(step).max() <= _SMALLEST_STEP:
            break
        point, value = point - step, lower
    slope = math.exp(point[0])
    return Calibration(slope, float(base + point[1] - slope * prior.neutral))
