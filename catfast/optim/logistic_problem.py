"""The L2-regularised logistic objective, on the fused kernel."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from catfast.ops.bce_plain import SUM
from catfast.ops.linear_bce import PARAMETERS, linear_bce_pass


@dataclass(frozen=True)
class Problem:
    """The mean loss plus `penalty` / 2 times the squared weights.

    A point is a float64 vector on the CPU: the weights, then the bias.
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

    def evaluate(self, point: Tensor) -> tuple[float, Tensor]:
        """The objective and its gradient, from one pass over the inputs."""
        rounded = point.to(self.inputs.device, self.dtype)
        loss, weight_grad, bias_grad, _ = linear_bce_pass(
            *(self.inputs, rounded[None, :-1], rounded[-1:], self.target, self.sample_weight),
            *(None, SUM, (), self.input_scale, PARAMETERS, True),
        )
        weights = point[:-1]
        grad = torch.cat((weight_grad[0], bias_grad)).to(point).div_(self.total_weight)
        grad[:-1].add_(weights, alpha=self.penalty)
        return loss.item() / self.total_weight + self.penalty / 2 * (weights @ weights).item(), grad

    def sample(self, rows: int) -> "Problem":
        """The same objective on at most so many rows, always the same ones."""
        count = len(self.inputs)
        if count <= rows:
            return self
        # One row from each of equal stretches, so that neither sorting nor a period misleads.
        jitter = torch.rand(rows, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
        chosen = ((torch.arange(rows) + jitter) * (count / rows)).long().to(self.inputs.device)
        weight = None if self.sample_weight is None else self.sample_weight[chosen]
        return replace(
            self,
            inputs=self.inputs.index_select(0, chosen),
            target=self.target[chosen],
            sample_weight=weight,
            total_weight=rows if weight is None else weight.sum().item() or 1.0,
        )
