"""The training loop that every model goes through."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch

from catfast.data.augment import Augmenter
from catfast.errors import CatfastError
from catfast.models import Kind, build, predict_logits
from catfast.models.base import Model
from catfast.nn.functional import binary_cross_entropy_with_logits
from catfast.training.batches import Batches
from catfast.training.hardware import training_on
from catfast.training.recipe import Recipe, choose_recipe
from catfast.training.records import Examples, Progress, Trained
from catfast.training.settings import Settings
from catfast.training.step import Step

__all__ = ["Examples", "Progress", "Settings", "Trained", "train_model"]

_MOST_REPORTS = 25
_STATISTICS_VALUES = 2**23


def train_model(
    kind: Kind,
    train: Examples,
    validation: Examples,
    settings: Settings,
    device: torch.device | str = "cpu",
    on_progress: Callable[[Progress], None] | None = None,
    on_start: Callable[[Model], None] | None = None,
) -> Trained:
    """Train a new model. The validation data, which may be empty, is only reported on."""
    started = time.perf_counter()
    device = torch.device(device)
    count = len(train.labels)
    if not 0 < train.labels.count_nonzero() < count:
        raise CatfastError("The training data has one class only. It needs examples of both.")
    recipe = choose_recipe(kind, tuple(train.inputs.shape[1:]), count, settings)

    history = []
    with training_on(device, settings.seed):
        model = build(recipe.architecture)
        model.adapt(train.inputs[:: math.ceil(train.inputs.numel() / _STATISTICS_VALUES)])
        if on_start:
            on_start(model)
        model.to(device)
        for progress in _descend(model, train, recipe, device):
            loss = _validation_loss(model, validation, recipe.balanced)
            history.append(replace(progress, validation_loss=loss))
            if on_progress:
                on_progress(history[-1])
        model.zero_grad()
        model.cpu().eval()

    resolved = replace(
        settings,
        epochs=recipe.epochs,
        batch_size=recipe.batch_size,
        lr=recipe.lr,
        optimizer=recipe.optimizer,
        augment=recipe.augmentation is not None,
    )
    seconds = time.perf_counter() - started
    return Trained(model, recipe.architecture, tuple(history), seconds, resolved)


def _descend(
    model: Model, train: Examples, recipe: Recipe, device: torch.device
) -> Iterator[Progress]:
    """Run the epochs, pausing after some of them to report."""
    augmenter = recipe.augmentation and Augmenter(recipe.augmentation, model.input_shape, device)
    batches = Batches(train, recipe, augmenter, device)
    step = Step(model, recipe, augmenter, device)
    steps = recipe.epochs * batches.steps
    reported = 0
    for epoch in range(1, recipe.epochs + 1):
        for done, batch in enumerate(batches.epoch(epoch), start=(epoch - 1) * batches.steps):
            step(batch, recipe.lr_at((done + 0.5) / steps))
        if epoch % math.ceil(recipe.epochs / _MOST_REPORTS) and epoch < recipe.epochs:
            continue
        loss = step.take_loss_sum() / ((epoch - reported) * batches.steps)
        if not math.isfinite(loss):
            raise CatfastError(
                f"The loss became {loss} by epoch {epoch}. Try a smaller --lr than {recipe.lr:g}."
            )
        reported = epoch
        yield Progress(epoch * batches.steps, steps, epoch, loss, None)


def _validation_loss(model: Model, validation: Examples, balanced: bool) -> float | None:
    if not len(validation.labels):
        return None
    labels = validation.labels.float()
    logits = predict_logits(model, validation.inputs)
    losses = binary_cross_entropy_with_logits(logits, labels, reduction="none")
    groups = [losses[labels == label] for label in labels.unique()] if balanced else [losses]
    return torch.stack([group.mean() for group in groups]).mean().item()
