"""The CNN's blocks of convolution, max pool, batch norm and ReLU as one call, on the CPU.

For each block, `parameters` holds the convolution's weight and the norm's weight and bias, and
`buffers` the norm's running mean, running variance and count of batches.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.compiler import is_compiling

from catfast.ops.autograd import bare_apply
from catfast.ops.images import empty_batch
from catfast.ops.library import NARROW_DTYPES, operator
from catfast.ops.private import is_plainly_eager


def _fake_forward(
    pictures: Tensor,
    mean: Tensor,
    deviation: Tensor,
    parameters: list[Tensor],
    buffers: list[Tensor],
    training: bool,
    momentum: float,
    eps: float,
) -> list[Tensor]:
    images, height, width, _ = pictures.shape
    saved = []
    for weight in parameters[::3]:
        height, width = height // 2, width // 2
        shape = images, len(weight), height, width
        corners = empty_batch(weight, *shape, dtype=torch.uint8)
        saved += [empty_batch(weight, *shape), corners, weight.new_empty(2, len(weight))]
    return [*(saved if training else ()), empty_batch(weight, *shape)]


def _fake_backward(
    output_grad: Tensor,
    pictures: Tensor,
    mean: Tensor,
    deviation: Tensor,
    parameters: list[Tensor],
    saved: list[Tensor],
) -> list[Tensor]:
    return [empty_batch(p, *p.shape) if p.dim() == 4 else torch.empty_like(p) for p in parameters]


_forward = operator("conv_blocks_forward", _fake_forward)
_backward = operator("conv_blocks_backward", _fake_backward)


class FusedConvBlocks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Any, settings: Any, *parameters: Tensor) -> Tensor:
        *saved, output = _forward(*inputs, parameters, *settings)
        ctx.save_for_backward(*inputs, *parameters, *saved)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        pictures, mean, deviation, *rest = ctx.saved_tensors
        parameters, saved = rest[: len(rest) // 2], rest[len(rest) // 2 :]
        return None, None, *_backward(upstream, pictures, mean, deviation, parameters, saved)


_apply = bare_apply(FusedConvBlocks)


def can_fuse(pictures: Tensor, mean: Tensor, training: bool) -> bool:
    """It gives gradients only in training and only to the parameters, and ignores autocast."""
    return (
        not is_compiling()
        and is_plainly_eager()
        and pictures.is_cpu
        and mean.dtype not in NARROW_DTYPES
        and type(pictures) is Tensor
        and pictures.dtype in (torch.uint8, mean.dtype)
        and pictures.numel() > 0
        and not (torch.is_grad_enabled() and (pictures.requires_grad or not training))
    )


def conv_blocks(
    pictures: Tensor,
    mean: Tensor,
    deviation: Tensor,
    parameters: list[Tensor],
    buffers: list[Tensor],
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """From (N, H, W, C) pictures, less `mean` and over `deviation`, to (N, C, H, W) maps."""
    inputs, settings = (pictures.contiguous(), mean, deviation), (buffers, training, momentum, eps)
    if torch.is_grad_enabled():
        return _apply(inputs, settings, *parameters)
    return _forward(*inputs, parameters, *settings)[-1]
