"""The epochs of Adam or SGD."""

import math
from collections.abc import Callable

import torch

from catfast.errors import CatfastError
from catfast.models.base import Model
from catfast.training.batches import Batches
from catfast.training.recipe import Recipe
from catfast.training.records import Examples, Progress
from catfast.training.step import Step

_MOST_REPORTS = 25


def descend(
    model: Model,
    train: Examples,
    recipe: Recipe,
    device: torch.device,
    report: Callable[[Progress], None],
) -> None:
    """Train the model, reporting after some of the epochs and after the last."""
    step = Step(model, recipe, device)
    batches = Batches(train, recipe, step.augmenter, device)
    steps = recipe.epochs * batches.steps
    reported = 0
    for epoch in range(1, recipe.epochs + 1):
        for done, batch in enumerate(batches.epoch(epoch), start=(epoch - 1) * batches.steps):
            step(batch, recipe.lr_at((done + 0.5) / steps))
        if epoch % math.ceil(recipe.epochs / _MOST_REPORTS) and epoch < recipe.epochs:
            continue
        loss = step.take_loss_sum() / ((epoch - reported) * batches.steps)
        if not math.isfinite(loss) or not _is_finite(model):
            raise CatfastError(
                f"Training diverged by epoch {epoch}: the loss or the weights are no longer "
                f"finite. Try a smaller --lr than {recipe.lr:g}."
            )
        reported = epoch
        report(Progress(epoch * batches.steps, steps, epoch, loss, None))
    model.zero_grad()


def _is_finite(model: Model) -> bool:
    return bool(torch.cat([t.flatten() for t in model.state_dict().values()]).isfinite().all())
