"""Logistic regression on pixels or on a table's features."""

import math

import torch
from torch import Tensor, nn

from catfast.models.base import Model
from catfast.nn.functional import linear_bce


class Logistic(Model):
    """One linear layer, from zero weights, on `(inputs - centre) * scale`."""

    centre: Tensor

    def __init__(self, input_shape: tuple[int, ...], mirror: bool = False) -> None:
        super().__init__()
        self.input_shape = input_shape
        self.mirror = mirror
        self.scale = 1 / 255 if len(input_shape) == 3 else 1.0
        self.linear = nn.Linear(math.prod(input_shape), 1)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)
        self.register_buffer("centre", torch.zeros(self.linear.in_features))

    def adapt(self, inputs: Tensor) -> None:
        # Raw pixels are all positive, which makes every weight overshoot in the same direction.
        self.centre.copy_(inputs.flatten(1).mean(0, dtype=torch.float32))

    @torch.no_grad()
    def absorb_scaling(self, centre: Tensor, spread: float) -> None:
        """Having been fitted on `(features - centre) / spread`, take raw features from now on."""
        self.centre.copy_(centre)
        self.linear.weight.div_(spread)

    def logits(self, inputs: Tensor) -> Tensor:
        return self.linear((inputs.flatten(1) - self.centre).mul_(self.scale)).squeeze(1)

    def loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        weight = self.linear.weight
        if self.mirror:
            # Mirrored pixels get equal gradients and so stay equal, as if trained on both ways.
            weight = weight.lerp(weight.view(self.input_shape).flip(1).view_as(weight), 0.5)
        # Centring through the bias leaves the inputs as they are, so pixels stay uint8.
        bias = torch.addmv(self.linear.bias, weight, self.centre, alpha=-self.scale)
        return linear_bce(inputs.flatten(1), weight, bias, labels, input_scale=self.scale)


def logistic_weights(module: nn.Module) -> Tensor:
    """The weights of a logistic regression, shaped like one example."""
    if not isinstance(module, Logistic):
        raise TypeError(f"expected a logistic regression, not {type(module).__name__}")
    return module.linear.weight.detach().reshape(module.input_shape)
