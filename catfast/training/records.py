"""What the trainer reports, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass

from catfast.models.base import Model
from catfast.models.recipe import Recipe
from catfast.models.settings import Settings
from catfast.schema import Schema, Stored


@dataclass(frozen=True)
class Progress(Stored):
    step: int
    steps: int
    epoch: int
    train_loss: float
    """The mean since the last report, on the batches as they were trained on."""
    validation_loss: float | None
    """With the classes weighted as in training; None without validation data."""

    schema = Schema(step=int, steps=int, epoch=int, train_loss=float, validation_loss=float | None)


Report = Callable[[Progress], Progress]
"""Passes a record on, and returns it with the validation loss filled in."""


@dataclass(frozen=True)
class Trained:
    module: Model
    """On the CPU, in eval mode."""
    history: tuple[Progress, ...]
    seconds: float
    recipe: Recipe
    settings: Settings
    """With the recipe's choices filled in. What the optimizer does not use stays None."""
