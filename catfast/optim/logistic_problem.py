"""The L2-regularised logistic objective: its value and gradient, and a sketch of its curvature."""

import math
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


class Whitening:
    """Coordinates in which the curvature at a point is roughly 1 in every direction.

    Unscaled, uncentred and correlated columns then cost L-BFGS no extra passes. Without `full`
    the correlations are left as they are. A poor sketch slows a fit but does not change its goal.
    """

    def __init__(self, problem: Problem, point: Tensor, full: bool) -> None:
        inputs = problem.inputs.to(problem.dtype)
        rounded, scale = point.to(inputs), problem.input_scale
        logits = inputs @ rounded[:-1] * scale + rounded[-1]
        shares = torch.sigmoid(logits) * torch.sigmoid(-logits)
        weight = problem.sample_weight
        weight = torch.ones_like(shares) if weight is None else weight.to(shares)
        weight = weight / problem.total_weight
        # The floor keeps a few uncertain rows from deciding the whole sketch.
        shares = (shares + 0.02 * (shares @ weight) + 1e-12) * weight + 1e-30
        total = shares.sum().item()
        centre = shares @ inputs / total if problem.fit_bias else torch.zeros_like(inputs[0])
        spread = (inputs - centre).mul_(shares.sqrt()[:, None] * scale)
        variances = torch.linalg.vecdot(spread, spread, dim=0).to(point)
        self._centre = centre.to(point) * scale
        # A column that is constant here may vary in a few rows outside the sample.
        constant = variances <= total * (1e-6 * self._centre) ** 2
        variances.masked_fill_(constant, total * 1e-3)
        if not full:
            # Over many columns, sampling noise adds up to a worse problem than standardised data
            # was to begin with. What may be noise is left alone.
            noise = 5 * (shares.norm().item() / total)
            self._centre[self._centre.abs() < noise * (variances / total).sqrt()] = 0
            typical = variances.median()
            variances[(variances / typical).log().abs() < 1.5 * noise] = typical
        self._scales = (1.001 * variances + problem.penalty).sqrt()
        self._factor = None
        if full:
            # With columns of one scale, float32 is precise enough and twice as fast.
            spread = spread.div_(self._scales.to(spread)).float()
            factor, failed = torch.linalg.cholesky_ex((spread.T @ spread).fill_diagonal_(1))
            self._factor = None if failed else factor.to(point)
        self._bias_factor = 1 / math.sqrt(total) if problem.fit_bias else 0.0

    def _solve(self, vector: Tensor, transposed: bool) -> Tensor:
        if self._factor is None:
            return vector
        factor = self._factor.T if transposed else self._factor
        return torch.linalg.solve_triangular(factor, vector[:, None], upper=transposed)[:, 0]

    def move(self, step: Tensor) -> Tensor:
        """The change of point that a step in these coordinates makes."""
        weights = self._solve(step[:-1], transposed=True) / self._scales
        return torch.cat((weights, step[-1:] * self._bias_factor - self._centre @ weights))

    def gradient(self, grad: Tensor) -> Tensor:
        """A gradient by the point, as a gradient in these coordinates."""
        weights = self._solve(
            (grad[:-1] - self._centre * grad[-1]) / self._scales, transposed=False
        )
        return torch.cat((weights, grad[-1:] * self._bias_factor))
