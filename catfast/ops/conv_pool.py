"""Convolution and max pool in one: fake kernels, autograd, and where torch's two layers serve."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_input, conv2d_weight

from catfast.ops.autograd import bare_apply, differentiable, needs_plain_backward, wants_grad
from catfast.ops.images import empty_batch, laid_out_as, unpool
from catfast.ops.library import operator


def _fake_forward(
    input: Tensor, weight: Tensor, bias: Tensor | None, for_backward: bool
) -> tuple[Tensor, Tensor]:
    images, _, height, width = input.shape
    each = weight.shape[0], height // 2, width // 2
    corners = empty_batch(input, images if for_backward else 0, *each, dtype=torch.uint8)
    return empty_batch(input, images, *each), corners


def _fake_backward(
    output_grad: Tensor,
    corners: Tensor,
    input: Tensor,
    weight: Tensor,
    by_input: bool,
    by_weight: bool,
) -> tuple[Tensor, ...]:
    return tuple(
        empty_batch(tensor, tensor.shape[0] if wanted else 0, *tensor.shape[1:])
        for tensor, wanted in ((input, by_input), (weight, by_weight))
    )


_forward = operator("conv_pool_forward", _fake_forward)
_backward = operator("conv_pool_backward", _fake_backward)


def _plain(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return functional.max_pool2d(functional.conv2d(input, weight, bias, padding=1), 2)


class FusedConvPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        output, corners = _forward(input, weight, bias, True)
        ctx.save_for_backward(corners, input, weight)
        return output

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        corners, input, weight = ctx.saved_tensors
        by_input, by_weight, by_bias = ctx.needs_input_grad
        if needs_plain_backward(upstream):
            spread = unpool(upstream, corners, *input.shape[2:])
            input_grad = conv2d_input(input.shape, weight, spread, padding=1)
            weight_grad = conv2d_weight(input, weight.shape, spread, padding=1)
        else:
            input_grad, weight_grad = _backward(
                upstream, corners, input, weight, by_input, by_weight
            )
        return (
            input_grad if by_input else None,
            weight_grad if by_weight else None,
            upstream.sum((0, 2, 3)) if by_bias else None,
        )


_apply = bare_apply(FusedConvPool)


def has_kernel(input: Tensor) -> bool:
    """A GPU, and a processor that computes in 16 bits, are better served by torch's convolution."""
    if not input.is_cpu:
        return False
    if input.dtype is torch.float32:
        return not torch.is_autocast_enabled("cpu")
    return input.dtype is torch.float64


def _repays_transform(input: Tensor, weight: Tensor) -> bool:
    """Each call transforms the weights, which a few windows do not repay if there are many."""
    return weight.numel() < 9 * 4096 or input.numel() >= 4 * 96 * input.shape[1]


def _fused(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    is_batch = input.dim() == 4 and input.numel() > 0
    if not (is_batch and has_kernel(input) and _repays_transform(input, weight)):
        return _plain(input, weight, bias)
    if wants_grad(input) or wants_grad(weight) or wants_grad(bias):
        output = _apply(input, weight, bias)
    else:
        output = _forward(input, weight, bias, False)[0]
    # As in torch, either argument can ask for channels-last.
    return output if weight.stride(3) != 1 or weight.stride(1) == 1 else laid_out_as(input, output)


conv_pool = differentiable(
    "conv_pool(Tensor input, Tensor weight, Tensor? bias) -> Tensor", _fused, _plain
)
