"""A linear layer on centred inputs, as one on raw inputs: pixels then stay uint8."""

from typing import Any

import torch
from torch import Tensor

from catfast.ops.autograd import bare_apply


class _Centring(torch.autograd.Function):
    """By hand, since autograd would take twice the operations, in a step that has few others."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor, rest: Any) -> tuple[Tensor, Tensor]:
        centre, scale, _ = ctx.rest = rest
        return weight.detach(), torch.addmv(bias, weight, centre, alpha=-scale)

    @staticmethod
    def backward(ctx: Any, weight_grad: Tensor, bias_grad: Tensor) -> tuple[Tensor | None, ...]:
        centre, scale, mirrored = ctx.rest
        grad = torch.addcmul(weight_grad, centre, bias_grad, value=-scale)
        if mirrored:
            # Not lerp, whose rounding differs between the two sides.
            grad = grad.view(mirrored).flip(1).view_as(grad).add_(grad).mul_(0.5)
        return grad, bias_grad, None


_apply = bare_apply(_Centring)


def for_raw_inputs(
    weight: Tensor, bias: Tensor, centre: Tensor, scale: float, mirrored: tuple[int, ...] | None
) -> tuple[Tensor, Tensor]:
    """The weight and bias that give on `inputs * scale` what these give on centred ones.

    In pictures of the shape `mirrored`, a pixel and its mirror image get equal gradients. Their
    weights then stay equal, as if trained on each picture both ways.
    """
    return _apply(weight, bias, (centre, scale, mirrored))
