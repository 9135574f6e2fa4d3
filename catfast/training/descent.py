"""The epochs of Adam or SGD."""

import math
from collections.abc import Callable

import torch

from catfast.errors import CatfastError
from catfast.models.base import Model
from catfast.training import ranks
from catfast.training.batches import Batches
from catfast.training.checkpoints import Checkpoints, Snapshot
from catfast.training.recipe import Recipe
from catfast.training.records import Examples, Progress
from catfast.training.step import Step

_MOST_REPORTS = 25
_STEPS_BETWEEN_POLLS = 8
"""Ranks must stop at the same step, and asking each other costs a round trip."""


def descend(
    model: Model,
    train: Examples,
    recipe: Recipe,
    device: torch.device,
    report: Callable[[Progress], Progress],
    checkpoints: Checkpoints,
) -> tuple[Progress, ...]:
    """Train the model, from the latest snapshot if there is one, and return the history.

    `report` is called after some of the epochs and after the last, and completes the record.
    """
    step = Step(model, recipe, device)
    batches = Batches(train, recipe, step.augmenter, device)
    steps = recipe.epochs * batches.steps
    steps_a_report = math.ceil(recipe.epochs / _MOST_REPORTS) * batches.steps
    done, history = 0, list[Progress]()
    if earlier := checkpoints.latest:
        step.restore(earlier.tensors, earlier.loss_sum)
        done, history = earlier.steps, list(earlier.history)

    def snapshot() -> Snapshot:
        return Snapshot(recipe, done, step.loss_sum.item(), tuple(history), step.tensors())

    def pause(reports: bool) -> None:
        epoch = math.ceil(done / batches.steps)
        ranks.share_buffers(model)
        loss_sum = ranks.mean(step.loss_sum.item())
        _require_finite(math.isfinite(loss_sum) and step.is_finite(), epoch, recipe)
        step.loss_sum.fill_(0 if reports else loss_sum)
        if reports:
            loss = loss_sum / (done - (history[-1].step if history else 0))
            history.append(report(Progress(done, steps, epoch, loss, None)))
            _require_finite(math.isfinite(history[-1].validation_loss or 0), epoch, recipe)
        ranks.by_first(lambda: checkpoints.keep(snapshot))
        if ranks.anyone(bool(checkpoints.signals.received)):
            checkpoints.signals.stop()

    with checkpoints.signals.held():
        ranks.by_first(lambda: checkpoints.keep(snapshot))
        for batch in batches.after(done):
            step(batch, recipe.lr_at((done + 0.5) / steps))
            done += 1
            reports = done % steps_a_report == 0 or done == steps
            polls = ranks.count() == 1 or done % _STEPS_BETWEEN_POLLS == 0
            if reports or (polls and ranks.anyone(checkpoints.wants_snapshot())):
                pause(reports)
    model.zero_grad()
    return tuple(history)


def _require_finite(is_finite: bool, epoch: int, recipe: Recipe) -> None:
    if not is_finite:
        raise CatfastError(
            f"Training diverged by epoch {epoch}: the loss or the weights are no longer "
            f"finite. Try a smaller --lr than {recipe.lr:g}."
        )
