"""Convolution and max pool in one: fake kernels, autograd, and where torch's two layers serve."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_input, conv2d_weight

from catfast.ops.autograd import bare_apply, differentiable, needs_plain_backward, wants_grad
from catfast.ops.images import empty_batch, laid_out_as, unpool
from catfast.ops.library import NARROW_DTYPES, operator
from catfast.ops.private import cpu_has_bfloat16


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


def _is_faster(input: Tensor, weight: Tensor, dtype: torch.dtype) -> bool:
    """Whether the kernel beats torch's two layers. On a GPU those are cuDNN's."""
    if not (input.is_cpu and input.dim() == 4 and input.numel() > 0):
        return False
    channels = input.shape[1]
    if dtype is torch.bfloat16 and channels > 4 and cpu_has_bfloat16():
        return False
    # Each call transforms the weights, which a few pixels do not repay if there are many.
    return weight.numel() < 9 * 4096 or 2 * input.numel() >= channels**2


def _fused(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    is_cast = torch.is_autocast_enabled("cpu") and input.dtype is not torch.float64
    dtype = torch.get_autocast_dtype("cpu") if is_cast else input.dtype
    if not _is_faster(input, weight, dtype):
        return _plain(input, weight, bias)
    if dtype in NARROW_DTYPES and (is_cast or weight.dtype is dtype):
        wide = (t if t is None else t.to(dtype).float() for t in (input, weight, bias))
        return _on_kernel(*wide).to(dtype)  # type: ignore[arg-type]
    return _on_kernel(input, weight, bias)


def _on_kernel(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if wants_grad(input) or wants_grad(weight) or wants_grad(bias):
        output = _apply(input, weight, bias)
    else:
        output = _forward(input, weight, bias, False)[0]
    # As in torch, either argument can ask for channels-last.
    return output if weight.stride(3) != 1 or weight.stride(1) == 1 else laid_out_as(input, output)


conv_pool = differentiable(
    "conv_pool(Tensor input, Tensor weight, Tensor? bias) -> Tensor", _fused, _plain
)
