"""What goes into the trainer and what comes out."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from catfast.data.disk import DiskPixels
from catfast.models import Architecture
from catfast.models.base import Model
from catfast.training.settings import Settings


class Examples(NamedTuple):
    inputs: Tensor | DiskPixels
    """uint8 pictures (N, H, W, C), or float32 rows (N, D) that are already scaled and coded."""
    labels: Tensor
    """Zeros and ones, (N,)."""


@dataclass(frozen=True)
class Progress:
    step: int
    steps: int
    epoch: int
    train_loss: float
    """The mean since the last report, on the batches as they were trained on."""
    validation_loss: float | None
    """With the classes weighted as in training; None without validation data."""


@dataclass(frozen=True)
class Trained:
    module: Model
    """On the CPU, in eval mode."""
    architecture: Architecture
    history: tuple[Progress, ...]
    seconds: float
    settings: Settings
    """With the recipe's choices filled in. What the optimizer does not use stays None."""
