"""Logistic regression on pixels or on a table's features."""

import math

import torch
from torch import Tensor, nn

from catfast.models.base import Model


class Logistic(Model):
    """One linear layer, from zero weights, on `(inputs - centre) * scale`."""

    centre: Tensor

    def __init__(self, input_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.input_shape = input_shape
        self.takes_pixels = len(input_shape) == 3
        self.scale = 1 / 255 if self.takes_pixels else 1.0
        self.linear = nn.Linear(math.prod(input_shape), 1)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)
        self.register_buffer("centre", torch.zeros(self.linear.in_features))

    def adapt(self, inputs: Tensor) -> None:
        # Tables arrive centred. Raw pixels are all positive, which makes every weight overshoot
        # in the same direction.
        if self.takes_pixels:
            self.centre.copy_(inputs.flatten(1).mean(0, dtype=torch.float32))

    def logits(self, inputs: Tensor) -> Tensor:
        return self.linear((inputs.flatten(1) - self.centre).mul_(self.scale)).squeeze(1)


def logistic_weights(module: nn.Module) -> Tensor:
    """The weights of a logistic regression, shaped like one example."""
    if not isinstance(module, Logistic):
        raise TypeError(f"expected a logistic regression, not {type(module).__name__}")
    return module.linear.weight.detach().reshape(module.input_shape)
