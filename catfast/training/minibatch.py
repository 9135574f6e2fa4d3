"""The epochs of Adam or SGD."""

import math

import torch

from catfast.errors import CatfastError
from catfast.models.base import Model, TensorData
from catfast.models.recipe import Recipe
from catfast.training import ranks
from catfast.training.batches import Batches
from catfast.training.checkpoints import Checkpoints, Snapshot
from catfast.training.records import Progress, Report
from catfast.training.step import Step

_MOST_REPORTS = 25
_STEPS_BETWEEN_POLLS = 8
"""Ranks must stop at the same step, and asking each other costs a round trip."""


def fit_minibatches(
    model: Model,
    train: TensorData,
    recipe: Recipe,
    device: torch.device,
    report: Report,
    checkpoints: Checkpoints,
) -> tuple[Progress, ...]:
    """Train the model, from the latest snapshot if there is one, and return the history."""
    step = Step(model, recipe, device)
    batches = Batches(train, recipe, step.augmenter, device)
    run = _Run(step, batches, report, checkpoints)
    steps_a_report = math.ceil(recipe.epochs / _MOST_REPORTS) * batches.steps
    with checkpoints.signals.held():
        run.keep()
        for batch in batches.after(run.done):
            step(batch, recipe.lr_at((run.done + 0.5) / run.steps))
            run.done += 1
            reports = run.done % steps_a_report == 0 or run.done == run.steps
            polls = ranks.count() == 1 or run.done % _STEPS_BETWEEN_POLLS == 0
            if reports or (polls and ranks.anyone(checkpoints.wants_snapshot())):
                run.pause(reports)
    model.zero_grad()
    return tuple(run.history)


class _Run:
    """How far training has come, and all that happens between its steps."""

    def __init__(
        self, step: Step, batches: Batches, report: Report, checkpoints: Checkpoints
    ) -> None:
        self.step, self.batches, self.report, self.checkpoints = step, batches, report, checkpoints
        self.recipe, self.steps = batches.recipe, batches.recipe.epochs * batches.steps
        self.done, self.history = 0, list[Progress]()
        if resumed := checkpoints.latest:
            step.restore(resumed.tensors, resumed.loss_sum)
            self.done, self.history = resumed.steps, list(resumed.history)

    def pause(self, reports: bool) -> None:
        step, history, epoch = self.step, self.history, math.ceil(self.done / self.batches.steps)
        ranks.share_buffers(step.model)
        loss_sum = ranks.mean(step.loss_sum.item())
        _require_finite(math.isfinite(loss_sum) and step.is_finite(), epoch, self.recipe)
        step.loss_sum.fill_(0 if reports else loss_sum)
        if reports:
            loss = loss_sum / (self.done - (history[-1].step if history else 0))
            history.append(self.report(Progress(self.done, self.steps, epoch, loss, None)))
            _require_finite(math.isfinite(history[-1].validation_loss or 0), epoch, self.recipe)
        self.keep()
        if ranks.anyone(bool(self.checkpoints.signals.received)):
            self.checkpoints.signals.stop()

    def keep(self) -> None:
        ranks.by_first(lambda: self.checkpoints.keep(self._snapshot))

    def _snapshot(self) -> Snapshot:
        loss_sum, history = self.step.loss_sum.item(), tuple(self.history)
        return Snapshot(self.recipe, self.done, loss_sum, history, self.step.tensors())


def _require_finite(is_finite: bool, epoch: int, recipe: Recipe) -> None:
    if not is_finite:
        raise CatfastError(
            f"Training diverged by epoch {epoch}: the loss or the weights are no longer "
            f"finite. Try a smaller --lr than {recipe.lr:g}."
        )
