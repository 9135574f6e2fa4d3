"""Plain gradient descent."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class SGD:
    """`parameter -= lr * gradient`, with a tensor `lr` that a CUDA graph reads at each replay.

    torch.optim.SGD reads such a rate on the host, and takes over a second to start.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], lr: Tensor) -> None:
        self.parameters = list(parameters)
        self.lr = lr

    @torch.no_grad()
    def step(self) -> None:
        for parameter in self.parameters:
            assert parameter.grad is not None
            parameter.addcmul_(parameter.grad, self.lr, value=-1)
