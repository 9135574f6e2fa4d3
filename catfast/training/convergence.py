"""Logistic regression by L-BFGS, to the minimum of a regularised loss."""

import math
import warnings
from collections.abc import Callable

import torch

from catfast.errors import CatfastError, CatfastWarning
from catfast.models.base import Model
from catfast.models.logistic import Logistic
from catfast.training.hardware import place
from catfast.training.recipe import Recipe
from catfast.training.records import Examples, Progress


@torch.no_grad()
def converge(
    model: Model,
    train: Examples,
    recipe: Recipe,
    device: torch.device,
    report: Callable[[Progress], Progress],
) -> tuple[Progress, ...]:
    """Fit the model, reporting ever more rarely, and return the history."""
    from catfast.optim.lbfgs import LogisticFit, fit_logistic

    assert isinstance(model, Logistic)
    assert isinstance(train.inputs, torch.Tensor)
    history = [report(Progress(0, recipe.epochs, 0, math.log(2), None))]
    inputs = place(train.inputs, device).flatten(1)
    labels = train.labels.to(inputs.device, torch.float32)
    positives = labels.mean()
    balance = 0.5 / torch.where(labels > 0, positives, 1 - positives) if recipe.balanced else None

    def record(fit: LogisticFit, steps: int) -> None:
        model.centre.zero_()
        model.linear.weight.copy_(fit.weight)
        model.linear.bias.fill_(fit.bias)
        loss = fit.objective - recipe.l2 * fit.weight.square().sum().item() / (2 * len(labels))
        step = max(1, fit.iterations)
        if history[-1].step == step:
            history.pop()
        history.append(report(Progress(step, steps, step, loss, None)))

    def follow(fit: LogisticFit) -> None:
        if fit.iterations >= 1.3 * history[-1].step:
            record(fit, recipe.epochs)

    try:
        fit = fit_logistic(
            inputs,
            labels,
            l2=recipe.l2,
            sample_weight=balance,
            input_scale=model.scale,
            max_iterations=recipe.epochs,
            on_iteration=follow,
        )
    except FloatingPointError as error:
        raise CatfastError(f"Cannot train: {error}. Remove or rescale them.") from error
    if not fit.converged:
        warnings.warn(
            f"L-BFGS has not converged after {fit.iterations} iterations. Raise --epochs.",
            CatfastWarning,
            stacklevel=2,
        )
    record(fit, max(1, fit.iterations))
    return tuple(history)
