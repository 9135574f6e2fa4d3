"""Logistic regression fitted to convergence: SciPy's L-BFGS driving the fused kernel."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController
from torch import Tensor

from catfast.optim.logistic_problem import Problem
from catfast.optim.whitening import Whitening

_SMALL = 2**19  # elements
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
    on_iteration: Callable[[LogisticFit], None] | None = None,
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
    # SciPy's threads gain nothing here, and spin on the cores that the kernel needs. A small
    # problem loses more by waiting for a busy core than it gains from a second one.
    kinds = ["openblas", "openmp"] if inputs.numel() < _SMALL else ["openblas"]
    pools = _thread_pools().select(internal_api=kinds)
    with pools.limit(limits=1), torch.autocast(inputs.device.type, enabled=False):
        return _fit(problem, tolerance, max_iterations, on_iteration)


def _fit(
    problem: Problem,
    tolerance: float,
    max_iterations: int,
    on_iteration: Callable[[LogisticFit], None] | None = None,
) -> LogisticFit:
    rows, columns = problem.inputs.shape
    point = np.zeros(columns + 1)
    value, grad = _start(problem, point, enough=max(8192, 64 * columns))
    iterations, length, converged = 0, _FIRST_ROUND, False

    def fit_at(point: np.ndarray, value: float) -> LogisticFit:
        weight, bias = torch.from_numpy(point[:-1]), point[-1].item()
        return LogisticFit(weight, bias, value, iterations, converged)

    def count(point: np.ndarray, value: float) -> None:
        nonlocal iterations
        iterations += 1
        if on_iteration:
            on_iteration(fit_at(point, value))

    while iterations < max_iterations and not converged:
        # All the correlations are worth their cost once the passes so far have cost as much.
        sketched = min(rows, max(1024, 6 * columns, rows // 64))
        flops = 2 * columns**2 * (sketched + columns / 3)
        full = flops <= max(_FLOPS_PER_READ * rows * columns * (iterations + 4), 1e8)
        full = full and columns <= _MOST_CORRELATED_COLUMNS
        sample = problem.sample(sketched if full else max(512, rows // 64))
        budget = min(length, max_iterations - iterations)
        run = _Round(problem, Whitening(sample, point, full), point, value, grad)
        converged = run.minimise(tolerance, budget, count)
        point, value, grad = run.best
        length *= 2
    return fit_at(point, value)


def _start(problem: Problem, point: np.ndarray, enough: int) -> tuple[float, np.ndarray]:
    """Moves `point` to the fit of a sample where there are many rows, and evaluates it."""
    if len(problem.inputs) >= 8 * enough:
        rough = _fit(problem.sample(enough), tolerance=3e-3, max_iterations=_FIRST_ROUND)
        point[:-1], point[-1] = rough.weight.numpy(), rough.bias
    value, grad = problem.evaluate(point)
    if not np.isfinite(grad).all():
        raise FloatingPointError("the inputs hold NaN, infinity or values too large to add up")
    if value > math.log(2) and point.any():  # the sample misled: zero weights do better
        point[:] = 0
        return problem.evaluate(point)
    return value, grad


_thread_pools = functools.cache(ThreadpoolController)  # finding them takes milliseconds


class _Round:
    """One run of L-BFGS in fixed coordinates, from an evaluated point."""

    def __init__(
        self,
        problem: Problem,
        whitening: Whitening,
        point: np.ndarray,
        value: float,
        grad: np.ndarray,
    ) -> None:
        self._problem, self._whitening, self._origin = problem, whitening, point
        self.best = point, value, grad
        self._first = value, whitening.gradient(grad)
        # SciPy's first step has length 1. In this unit, that is the Newton step.
        self._unit = float(np.linalg.norm(self._first[1]))

    def _evaluate(self, step: np.ndarray) -> tuple[float, np.ndarray]:
        value, whitened = self._first
        if step.any():
            point = self._origin + self._whitening.move(step * self._unit)
            value, grad = self._problem.evaluate(point)
            whitened = self._whitening.gradient(grad)
            if value <= self.best[1]:
                self.best = point, value, grad
        return value / self._unit**2, whitened / self._unit

    def minimise(
        self, tolerance: float, budget: int, on_iteration: Callable[[np.ndarray, float], None]
    ) -> bool:
        """Reports the best point and value after each iteration; says whether the fit is done."""
        if abs(self._first[1]).max() <= tolerance or self._unit < 1e-100:
            return True
        result = minimize(
            self._evaluate,
            np.zeros(len(self._origin)),
            method="L-BFGS-B",
            jac=True,
            callback=lambda _: on_iteration(*self.best[:2]),
            options={
                "maxiter": budget,
                "gtol": tolerance / self._unit,
                "ftol": 1e-15,
                "maxcor": 20,
            },
        )
        # A line search fails where rounding hides any further gain. If even the first one does,
        # a new round would find nothing either.
        return bool(result.success) or result.nit == 0
