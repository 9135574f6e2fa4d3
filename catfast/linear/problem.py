"""The penalised logistic objective, on the fused kernel."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from catfast.ops.bce_plain import NONE, SUM
from catfast.ops.linear_bce import NO_GRADIENTS, PARAMETERS, linear_bce_pass


@functools.lru_cache(maxsize=8)
def _spread_rows(count: int, rows: int) -> Tensor:
    """One row from each of equal stretches, so that neither sorting nor a period misleads."""
    jitter = np.random.default_rng(0).random(rows)
    return torch.from_numpy(((np.arange(rows) + jitter) * (count / rows)).astype(np.int64))


@dataclass(frozen=True)
class Problem:
    """The mean loss, plus `l2` / 2 times each squared weight and `l1` times each one's size.

    A point is a float64 array, whose small operations cost less than a tensor's: the weights, then
    the bias.
    """

    inputs: Tensor
    target: Tensor
    sample_weight: Tensor | None
    total_weight: float
    input_scale: float
    l2: np.ndarray
    l1: float
    fit_bias: bool

    @property
    def common(self) -> slice | np.ndarray:
        """The columns that are not mostly zero."""
        return slice(len(self.l2))

    @property
    def reads(self) -> int:
        """What a pass costs, in elements of a dense matrix."""
        return self.inputs.numel()

    def block(self) -> Tensor:
        """The common columns, as a dense matrix."""
        return self.inputs

    @property
    def dtype(self) -> torch.dtype:
        return torch.float64 if self.inputs.dtype == torch.float64 else torch.float32

    def layer(self, point: np.ndarray) -> tuple[Tensor, Tensor]:
        """The point as a linear layer's weight and bias."""
        values = torch.from_numpy(point).to(self.inputs.device, self.dtype)
        return values[None, :-1], values[-1:]

    def _curvatures(self, point: np.ndarray) -> Tensor:
        """The second derivative of each row's loss by its logit."""
        losses = linear_bce_pass(
            *(self.inputs, *self.layer(point), torch.zeros_like(self.target), None),
            *(None, NONE, (), self.input_scale, NO_GRADIENTS),
        )[0].neg_()
        return losses.exp().mul_(losses.expm1_()).neg_()

    def evaluate(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The objective, and the gradient of all but its L1 term, from one pass over the inputs."""
        loss, weight_grad, bias_grad, _ = linear_bce_pass(
            *(self.inputs, *self.layer(point), self.target, self.sample_weight),
            *(None, SUM, (), self.input_scale, PARAMETERS, True),
        )
        weights, grad = point[:-1], np.empty_like(point)
        grad[:-1], grad[-1] = weight_grad.cpu().numpy()[0], bias_grad.item()
        grad /= self.total_weight
        pull = self.l2 * weights
        grad[:-1] += pull
        penalty = pull @ weights / 2 + (self.l1 and self.l1 * abs(weights).sum())
        return loss.item() / self.total_weight + float(penalty), grad

    def centred(self, centres: np.ndarray) -> "Problem":
        """The objective on a float64 copy of the inputs, less `centres`."""
        inputs = self.inputs.to(torch.float64, copy=True)
        return replace(self, inputs=inputs.sub_(torch.from_numpy(centres).to(inputs.device)))

    def sample(self, rows: int) -> "Problem":
        """The same objective on at most so many rows, always the same ones."""
        count = len(self.target)
        if count <= rows:
            return self
        chosen = _spread_rows(count, rows).to(self.inputs.device)
        weight = None if self.sample_weight is None else self.sample_weight[chosen]
        return replace(
            self._with_rows(chosen),
            target=self.target[chosen],
            sample_weight=weight,
            total_weight=rows if weight is None else weight.sum().item() or 1.0,
        )

    def _with_rows(self, chosen: Tensor) -> "Problem":
        return replace(self, inputs=self.inputs.index_select(0, chosen))

    def shares(self, point: np.ndarray, floor: float) -> Tensor:
        """What each row contributes to the curvature at `point`."""
        shares = self._curvatures(point)
        weight = torch.ones_like(shares) if self.sample_weight is None else self.sample_weight
        weight = weight.to(shares) / self.total_weight
        return (shares + floor * (shares @ weight + 1e-10)) * weight + torch.finfo(
            shares.dtype
        ).tiny
