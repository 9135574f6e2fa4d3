"""One round of descent from a point, in the coordinates of one sketch of the curvature."""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np

from catfast.linear.descent import Visit, iterate
from catfast.linear.orthants import Curvature, iterate_in_orthants
from catfast.linear.problem import Problem
from catfast.linear.whitening import Whitening

# The start and each step, with its whitened slopes. A step's `extra` is its point and gradient.
Descent = Iterator[tuple[Visit, np.ndarray]]


def descend(
    problem: Problem,
    origin: np.ndarray,
    value: float,
    grad: np.ndarray,
    whitening: Whitening,
    noise: float,
) -> Descent:
    def visit(step: np.ndarray) -> Visit:
        point = origin + whitening.move(step)
        value, grad = problem.evaluate(point)
        return Visit(step, value, whitening.gradient(grad), (point, grad))

    start = Visit(np.zeros_like(origin), value, whitening.gradient(grad), None)
    return ((here, here.gradient) for here in chain([start], iterate(visit, start, noise)))


def descend_with_l1(
    problem: Problem,
    origin: np.ndarray,
    value: float,
    grad: np.ndarray,
    whitening: Whitening,
    noise: float,
) -> Descent:
    """Mixing the columns would lose their zeros, so the model has their correlations."""
    centre = whitening.centre
    directions, strengths, rest = whitening.correlations.leading()
    shrink = np.ones_like(origin)  # makes the curvature 1 off those directions
    shrink[:-1][whitening.common] = math.sqrt(rest)
    scales = whitening.scales * shrink[:-1]
    bias = origin[-1] + centre @ origin[:-1]

    def visit(position: np.ndarray) -> Visit:
        point = position.copy()
        point[:-1] /= scales
        point[-1] = bias + position[-1] * whitening.bias_factor - centre @ point[:-1]
        value, grad = problem.evaluate(point)
        return Visit(position, value, whitening.standard_gradient(grad) / shrink, (point, grad))

    gradient = whitening.standard_gradient(grad) / shrink
    start = Visit(np.append(origin[:-1] * scales, 0), value, gradient, None)
    model = Curvature(
        len(shrink),
        np.arange(len(scales))[whitening.common],
        directions.T * np.sqrt(strengths / rest - 1)[:, None],
    )
    l1 = np.append(problem.l1 / scales, 0)
    for here, slopes in iterate_in_orthants(visit, start, l1, model, noise):
        yield here, whitening.undo_correlations(slopes * shrink, transposed=False)
