"""Logistic regression fitted to convergence: SciPy's L-BFGS driving the fused kernel."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController
from torch import Tensor

from catfast.optim.logistic_problem import Problem
from catfast.optim.whitening import Whitening

_FIRST_ROUND = 20  # iterations before the curvature is sketched again; each round doubles it
_MOST_CORRELATED_COLUMNS = 4096  # their matrix takes 128 MB
_FLOPS_PER_READ = 60  # arithmetic that a matrix product does while a pass reads one element


@dataclass(frozen=True)
class LogisticFit:
    weight: Tensor  # (D,), float64, on the CPU
    bias: float
    objective: float  # the mean loss and the penalty
    iterations: int
    converged: bool


@torch.no_grad()
def fit_logistic(
    inputs: Tensor,
    target: Tensor,
    *,
    l2: float = 1.0,
    sample_weight: Tensor | None = None,
    input_scale: float = 1.0,
    fit_bias: bool = True,
    tolerance: float = 1e-4,
    max_iterations: int = 500,
) -> LogisticFit:
    """Minimises the sum of the losses plus `l2` / 2 times the squared weights.

    The arguments are `linear_bce`'s, and `l2` is scikit-learn's 1 / C. The fit has converged when
    no component of the mean objective's gradient exceeds `tolerance`, in coordinates that undo
    the columns' scales. Raises FloatingPointError if the inputs are not all finite.
    """
    total = len(inputs) if sample_weight is None else sample_weight.sum(dtype=torch.float64).item()
    if not total > 0:
        raise ValueError("there must be at least one row with a sample weight above zero")
    problem = Problem(inputs, target, sample_weight, total, input_scale, l2 / total, fit_bias)
    with torch.autocast(inputs.device.type, enabled=False):
        return _fit(problem, tolerance, max_iterations)


def _fit(problem: Problem, tolerance: float, max_iterations: int) -> LogisticFit:
    rows, columns = problem.inputs.shape
    point = torch.zeros(columns + 1, dtype=torch.float64)
    value, grad = _start(problem, point, enough=max(8192, 64 * columns))
    iterations, length, converged = 0, _FIRST_ROUND, False
    while iterations < max_iterations and not converged:
        # All the correlations are worth their cost once the passes so far have cost as much.
        sketched = min(rows, max(1024, 6 * columns, rows // 64))
        flops = 2 * columns**2 * (sketched + columns / 3)
        full = flops <= max(_FLOPS_PER_READ * rows * columns * (iterations + 4), 1e8)
        full = full and columns <= _MOST_CORRELATED_COLUMNS
        sample = problem.sample(sketched if full else max(256, rows // 32))
        budget = min(length, max_iterations - iterations)
        run = _Round(problem, Whitening(sample, point, full), point, value, grad)
        taken, converged = run.minimise(tolerance, budget)
        point, value, grad = run.best
        iterations, length = iterations + taken, 2 * length
    return LogisticFit(point[:-1], point[-1].item(), value, iterations, converged)


def _start(problem: Problem, point: Tensor, enough: int) -> tuple[float, Tensor]:
    """Moves `point` to the fit of a sample where there are many rows, and evaluates it."""
    if len(problem.inputs) >= 8 * enough:
        rough = _fit(problem.sample(enough), tolerance=3e-3, max_iterations=_FIRST_ROUND)
        point[:-1], point[-1] = rough.weight, rough.bias
    value, grad = problem.evaluate(point)
    if not grad.isfinite().all():
        raise FloatingPointError("the inputs hold NaN, infinity or values too large to add up")
    if value > math.log(2) and point.any():  # the sample misled: zero weights do better
        return problem.evaluate(point.zero_())
    return value, grad


@functools.cache
def _blas_pools() -> ThreadpoolController:
    """SciPy's own threads. They gain nothing here, and spin on the cores that the kernel needs."""
    return ThreadpoolController().select(internal_api="openblas")


class _Round:
    """One run of L-BFGS in fixed coordinates, from an evaluated point."""

    def __init__(
        self, problem: Problem, whitening: Whitening, point: Tensor, value: float, grad: Tensor
    ) -> None:
        self._problem, self._whitening, self._origin = problem, whitening, point
        self.best = point, value, grad
        self._first = value, whitening.gradient(grad)
        # SciPy's first step has length 1. In this unit, that is the Newton step.
        self._unit = self._first[1].norm().item()

    def _evaluate(self, step: np.ndarray) -> tuple[float, np.ndarray]:
        value, whitened = self._first
        if step.any():
            point = self._origin + self._whitening.move(torch.from_numpy(step * self._unit))
            value, grad = self._problem.evaluate(point)
            whitened = self._whitening.gradient(grad)
            if value <= self.best[1]:
                self.best = point, value, grad
        return value / self._unit**2, whitened.numpy() / self._unit

    def minimise(self, tolerance: float, budget: int) -> tuple[int, bool]:
        """Returns the iterations taken, and whether the fit is done."""
        if self._first[1].abs().max() <= tolerance or self._unit < 1e-100:
            return 0, True
        options = {"maxiter": budget, "gtol": tolerance / self._unit, "ftol": 1e-15, "maxcor": 20}
        start = np.zeros(len(self._origin))
        with _blas_pools().limit(limits=1):
            result = minimize(self._evaluate, start, method="L-BFGS-B", jac=True, options=options)
        # A line search fails where rounding hides any further gain. If even the first one does,
        # a new round would find nothing either.
        return result.nit, bool(result.success) or result.nit == 0
