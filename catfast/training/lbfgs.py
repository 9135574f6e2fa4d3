"""Logistic regression by L-BFGS, to the minimum of a regularised loss."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch

from catfast.errors import CatfastError, notice_as_warning
from catfast.models.base import Model, TensorData, as_tensor
from catfast.models.lr import Logistic
from catfast.models.recipe import Recipe
from catfast.training.hardware import place
from catfast.training.records import Progress, Report

if TYPE_CHECKING:  # It imports SciPy, which the other optimizers do without.
    from catfast.linear.lbfgs import LogisticFit


@torch.no_grad()
def fit_lbfgs(
    model: Model,
    train: TensorData,
    recipe: Recipe,
    device: torch.device,
    report: Report,
) -> tuple[Progress, ...]:
    """Fit the model, reporting ever more rarely, and return the history."""
    assert isinstance(model, Logistic)
    history = [report(Progress(0, recipe.epochs, 0, math.log(2), None))]

    def record(fit: "LogisticFit", steps: int) -> None:
        model.centre.zero_()
        model.linear.weight.copy_(fit.weight)
        model.linear.bias.fill_(fit.bias)
        penalty = recipe.l2 * fit.weight.square().sum().item() / (2 * len(train.labels))
        step = max(1, fit.iterations)
        if history[-1].step == step:
            history.pop()
        history.append(report(Progress(step, steps, step, fit.objective - penalty, None)))

    def follow(fit: "LogisticFit") -> None:
        if fit.iterations >= 1.3 * history[-1].step:
            record(fit, recipe.epochs)

    fit = _solve(train, recipe, model.scale, device, follow)
    if not fit.converged:
        notice_as_warning(
            f"L-BFGS has not converged after {fit.iterations} iterations. Raise --epochs."
        )
    record(fit, max(1, fit.iterations))
    return tuple(history)


def _solve(
    train: TensorData,
    recipe: Recipe,
    input_scale: float,
    device: torch.device,
    on_iteration: Callable[["LogisticFit"], None],
) -> "LogisticFit":
    from catfast.linear.lbfgs import fit_logistic

    inputs = as_tensor(train.inputs)
    inputs = inputs.to(device) if inputs.is_sparse_csr else place(inputs, device).flatten(1)
    labels = train.labels.to(inputs.device, torch.float32)
    positives = labels.mean()
    balance = 0.5 / torch.where(labels > 0, positives, 1 - positives) if recipe.balanced else None
    try:
        return fit_logistic(
            inputs,
            labels,
            l2=recipe.l2,
            sample_weight=balance,
            input_scale=input_scale,
            max_iterations=recipe.epochs,
            on_iteration=on_iteration,
        )
    except FloatingPointError as error:
        raise CatfastError(f"Cannot train: {error}. Remove or rescale them.") from error
