"""Logistic regression fitted to convergence: L-BFGS driving the fused kernel."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from catfast.linear.problem import Problem
from catfast.linear.rounds import descend, descend_with_l1
from catfast.linear.sparse import SparseProblem
from catfast.linear.units import Units
from catfast.linear.whitening import Whitening

_SMALL = 2**19  # elements
_FIRST_ROUND = 20  # iterations before the curvature is sketched again; each round doubles it
_MOST_CORRELATED_COLUMNS = 4096  # their matrix takes 128 MB
_FLOPS_PER_READ = 60  # arithmetic that a matrix product does while a pass reads one element
_EXACT_ROUND = 4
_UNITS_LEEWAY = 10  # the check in the columns' units is to catch a sketch that is far off
_PATIENCE = 8  # iterations for which only that check may fail


@dataclass(frozen=True)
class LogisticFit:
    weight: Tensor  # (D,), float64, on the CPU
    bias: float
    objective: float  # the mean loss and the penalty
    iterations: int
    converged: bool
    needs_float64: bool = False  # the columns' offsets or wild cells are too much for float32


@torch.no_grad()
def fit_logistic(
    inputs: Tensor,
    target: Tensor,
    *,
    l2: float | Tensor = 1.0,
    l1: float = 0.0,
    sample_weight: Tensor | None = None,
    input_scale: float = 1.0,
    fit_bias: bool = True,
    tolerance: float = 1e-4,
    max_iterations: int = 500,
    on_iteration: Callable[[LogisticFit], None] | None = None,
    start: np.ndarray | None = None,
) -> LogisticFit:
    """Minimises the sum of the losses, `l2` / 2 times each squared weight and `l1` times its size.

    The arguments are `linear_bce`'s, so `inputs` may be sparse CSR. `l2` is scikit-learn's 1 / C,
    for all columns or for each. `start` is the first weights, then the first bias.

    The fit has converged when no component of the mean objective's gradient exceeds `tolerance`,
    in coordinates that undo the columns' scales and correlations, and the gradient is also small by
    each column's own spread. Raises FloatingPointError if the inputs are not all finite.
    """
    total = len(target) if sample_weight is None else sample_weight.sum(dtype=torch.float64).item()
    if not total > 0:
        raise ValueError("there must be at least one row with a sample weight above zero")
    is_dense = inputs.layout is torch.strided
    l2s = np.broadcast_to(
        l2.double().numpy(force=True) if isinstance(l2, Tensor) else l2, inputs.shape[1]
    )
    problem = (Problem if is_dense else SparseProblem)(
        inputs, target, sample_weight, total, input_scale, l2s / total, l1 / total, fit_bias
    )
    used: slice | np.ndarray = slice(None)
    if isinstance(problem, SparseProblem):
        problem, used = problem.without_empty_columns()
    if start is not None:
        start = np.append(start[:-1][used], start[-1] * fit_bias)

    def widened(fit: LogisticFit) -> LogisticFit:
        weight = np.zeros(inputs.shape[1])
        weight[used] = fit.weight.numpy()
        return replace(fit, weight=torch.from_numpy(weight))

    follow = (lambda fit: on_iteration(widened(fit))) if on_iteration else None
    # NumPy's threads gain nothing here, and spin on the cores that the kernel needs. A small
    # problem loses more by waiting for a busy core than it gains from a second one.
    kinds = ["openblas", "openmp"] if problem.reads < _SMALL else ["openblas"]
    pools = _thread_pools().select(internal_api=kinds)
    with (
        pools.limit(limits=1),
        torch.autocast(inputs.device.type, enabled=False),
        np.errstate(all="ignore"),  # a trial step may overflow
    ):
        return widened(_Solver(problem, tolerance, follow, start).run(max_iterations))


_thread_pools = functools.cache(ThreadpoolController)  # finding them takes milliseconds


class _Ending(Enum):
    CONVERGED = auto()
    UNFINISHED = auto()
    MISLED = auto()  # the coordinates, or the precision, keep the round from the optimum
    AT_REST = auto()  # no step at all was better


class _Solver:
    """Rounds of L-BFGS, each in coordinates from a new sketch of the curvature.

    Where a sketch misleads, the fit goes on with all the rows, centred and in float64.
    """

    def __init__(
        self,
        problem: Problem,
        tolerance: float,
        on_iteration: Callable[[LogisticFit], None] | None = None,
        start: np.ndarray | None = None,
    ) -> None:
        self._problem, self._tolerance, self._on_iteration = problem, tolerance, on_iteration
        self._iterations, self._is_exact = 0, False
        self._offsets = np.zeros(problem.inputs.shape[1])  # taken from the inputs by centring
        self._start(start)
        self._units = Units(problem)

    def run(self, max_iterations: int) -> LogisticFit:
        length = _FIRST_ROUND
        while self._iterations < max_iterations:
            # A few steps do much only where the sketch has all of the curvature.
            is_short = self._is_exact and not isinstance(self._problem, SparseProblem)
            stop = self._iterations + (_EXACT_ROUND if is_short else length)
            ending = self._round(self._whitening(), min(stop, max_iterations))
            # At rest on exact curvature, rounding hides whatever is left to gain.
            if ending is _Ending.CONVERGED or (ending is _Ending.AT_REST and self._is_exact):
                return self._result(converged=True)
            if ending is not _Ending.UNFINISHED and not self._is_exact:
                self._become_exact()
            length *= 2
        return self._result(converged=False)

    def _result(self, converged: bool) -> LogisticFit:
        weight = self._point[:-1]
        bias = float(self._point[-1] - self._offsets @ weight)
        return LogisticFit(
            torch.from_numpy(weight), bias, self._value, self._iterations, converged, self._is_exact
        )

    def _move_to(self, point: np.ndarray) -> None:
        self._point = point
        self._value, self._grad = self._problem.evaluate(point)

    def _start(self, given: np.ndarray | None) -> None:
        """At the given point, or at the fit of a sample, where there are many rows."""
        rows, columns = self._problem.inputs.shape
        point, enough = np.zeros(columns + 1), max(8192, 64 * columns)
        if given is not None:
            point[:] = given
        elif rows >= 8 * enough:
            rough = _Solver(self._problem.sample(enough), tolerance=3e-3).run(_FIRST_ROUND)
            point[:-1], point[-1] = rough.weight.numpy(), rough.bias
        self._move_to(point)
        if point.any() and not self._value <= math.log(2):  # zero weights do better
            self._move_to(np.zeros_like(point))
        if not np.isfinite(self._grad).all():
            raise FloatingPointError("the inputs hold NaN, infinity or values too large to add up")

    def _become_exact(self) -> None:
        self._is_exact = True
        self._offsets = self._units.centres * self._problem.input_scale
        self._problem = self._problem.centred(self._units.centres)
        self._units = Units(self._problem)
        weights, bias = self._point[:-1], self._point[-1]
        self._move_to(np.append(weights, bias + self._offsets @ weights))

    def _whitening(self) -> Whitening:
        problem = self._problem
        rows, columns = len(problem.target), len(problem.l2[problem.common])
        sketched = rows if self._is_exact else min(rows, max(1024, 6 * columns, rows // 64))
        # All the correlations are worth their cost once the passes so far have cost as much.
        flops = 2 * columns**2 * (sketched + columns / 3)
        full = flops <= max(_FLOPS_PER_READ * problem.reads * (self._iterations + 4), 1e8)
        full = full and columns <= _MOST_CORRELATED_COLUMNS
        sketched = sketched if full or self._is_exact else max(512, rows // 64)
        return Whitening(problem, sketched, self._units, self._point, full, self._is_exact)

    def _round(self, whitening: Whitening, stop: int) -> _Ending:
        began, first_value, doubts = self._iterations, self._value, 0
        noise = 4 * torch.finfo(self._problem.dtype).eps
        # Gradients are no more precise than this, so a smaller tolerance could not be met.
        tolerance = max(self._tolerance, noise)
        descent = (descend_with_l1 if self._problem.l1 else descend)(
            self._problem, self._point, self._value, self._grad, whitening, noise
        )
        for steps, (here, slopes) in enumerate(descent):
            if steps:
                self._value, (self._point, self._grad) = here.value, here.extra
                self._iterations += 1
                if self._on_iteration:
                    self._on_iteration(self._result(converged=False))
            if abs(slopes).max() <= tolerance:
                if self._units.is_flat(self._point, self._grad, _UNITS_LEEWAY * tolerance):
                    return _Ending.CONVERGED
                doubts += 1
            if doubts > _PATIENCE:
                return _Ending.MISLED
            if self._iterations >= stop:
                is_stuck = first_value - here.value <= 10 * noise * here.value
                return _Ending.MISLED if is_stuck else _Ending.UNFINISHED
        return _Ending.MISLED if self._iterations > began else _Ending.AT_REST
