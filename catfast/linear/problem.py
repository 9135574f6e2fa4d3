"""The L2-regularised logistic objective, on the fused kernel."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from catfast.ops.bce_plain import SUM
from catfast.ops.linear_bce import PARAMETERS, linear_bce_pass


@functools.lru_cache(maxsize=8)
def _spread_rows(count: int, rows: int) -> Tensor:
    """One row from each of equal stretches, so that neither sorting nor a period misleads."""
    jitter = np.random.default_rng(0).random(rows)
    return torch.from_numpy(((np.arange(rows) + jitter) * (count / rows)).astype(np.int64))


@dataclass(frozen=True)
class Problem:
    """The mean loss plus `penalty` / 2 times the squared weights.

    A point is a float64 array, whose small operations cost less than a tensor's: the weights, then
    the bias.
    """

    inputs: Tensor
    target: Tensor
    sample_weight: Tensor | None
    total_weight: float
    input_scale: float
    penalty: float
    fit_bias: bool

    @property
    def dtype(self) -> torch.dtype:
        return torch.float64 if self.inputs.dtype == torch.float64 else torch.float32

    def layer(self, point: np.ndarray) -> tuple[Tensor, Tensor]:
        """The point as a linear layer's weight and bias."""
        values = torch.from_numpy(point).to(self.inputs.device, self.dtype)
        return values[None, :-1], values[-1:]

    def evaluate(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The objective and its gradient, from one pass over the inputs."""
        loss, weight_grad, bias_grad, _ = linear_bce_pass(
            *(self.inputs, *self.layer(point), self.target, self.sample_weight),
            *(None, SUM, (), self.input_scale, PARAMETERS, True),
        )
        weights, grad = point[:-1], np.empty_like(point)
        grad[:-1], grad[-1] = weight_grad.cpu().numpy()[0], bias_grad.item()
        grad /= self.total_weight
        grad[:-1] += self.penalty * weights
        return loss.item() / self.total_weight + self.penalty / 2 * float(weights @ weights), grad

    def centred(self, centres: np.ndarray) -> "Problem":
        """The objective on a float64 copy of the inputs, less `centres`."""
        inputs = self.inputs.to(torch.float64, copy=True)
        return replace(self, inputs=inputs.sub_(torch.from_numpy(centres).to(inputs.device)))

    def sample(self, rows: int) -> "Problem":
        """The same objective on at most so many rows, always the same ones."""
        count = len(self.inputs)
        if count <= rows:
            return self
        chosen = _spread_rows(count, rows).to(self.inputs.device)
        weight = None if self.sample_weight is None else self.sample_weight[chosen]
        return replace(
            self,
            inputs=self.inputs.index_select(0, chosen),
            target=self.target[chosen],
            sample_weight=weight,
            total_weight=rows if weight is None else weight.sum().item() or 1.0,
        )
