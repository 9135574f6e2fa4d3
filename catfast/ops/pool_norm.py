"""Fused max pool, batch norm and ReLU: fake kernels, autograd, and the plain-PyTorch form."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from catfast.ops.autograd import (
    bare_apply,
    differentiable,
    needs_plain_backward,
    plain_backward,
    wants_grad,
)
from catfast.ops.images import empty_batch, laid_out_as, unpool
from catfast.ops.library import operator


def _fake_forward(input: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *_, training, _, _, for_backward = rest
    images, channels, height, width = input.shape
    each = channels, height // 2, width // 2
    kept = images if training or for_backward else 0
    return (
        empty_batch(input, images, *each),
        empty_batch(input, kept, *each),
        empty_batch(input, kept, *each, dtype=torch.uint8),
        input.new_empty(2, channels, dtype=torch.promote_types(input.dtype, torch.float32)),
    )


def _fake_backward(output_grad: Tensor, pooled: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *_, weight, bias, height, width, _ = rest
    input_grad = empty_batch(pooled, *pooled.shape[:2], height, width)
    return input_grad, torch.empty_like(weight), torch.empty_like(bias)


_forward = operator("pool_norm_forward", _fake_forward)
_backward = operator("pool_norm_backward", _fake_backward)


def _plain(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    pooled = functional.max_pool2d(input, 2)
    return functional.batch_norm(
        pooled, running_mean, running_var, weight, bias, training, momentum, eps
    ).relu()


class FusedPoolNormReLU(torch.autograd.Function):
    """Keeps the pooled values, a quarter of the input, instead of the input.

    They are a second output, so that higher derivatives can reach the input through them.
    """

    @staticmethod
    def forward(
        ctx: Any, input: Tensor, weight: Tensor, bias: Tensor, rest: Any
    ) -> tuple[Tensor, Tensor]:
        output, pooled, corners, statistics = _forward(input, weight, bias, *rest, True)
        ctx.save_for_backward(pooled, corners, statistics, weight, bias)
        ctx.set_materialize_grads(False)
        ctx.size = input.shape[2:]
        _, _, ctx.training, _, ctx.eps = rest
        return output, pooled

    @staticmethod
    def backward(
        ctx: Any, upstream: Tensor | None, pooled_upstream: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        pooled, corners, statistics, weight, bias = saved = ctx.saved_tensors
        if pooled_upstream is None and upstream is not None and not needs_plain_backward(upstream):
            return *_backward(upstream, *saved, *ctx.size, ctx.training), None

        def normalise(pooled: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
            values = pooled.to(statistics.dtype)
            mean, inverse = statistics[:, :, None, None]
            if ctx.training:
                variance, mean = torch.var_mean(values, (0, 2, 3), correction=0, keepdim=True)
                inverse = (variance + ctx.eps).rsqrt()
            output = (values - mean) * inverse * weight[:, None, None] + bias[:, None, None]
            return output.relu().to(pooled.dtype)

        upstream = torch.zeros_like(pooled) if upstream is None else upstream
        wanted = ctx.needs_input_grad[:3]
        grad, *others = plain_backward(normalise, (pooled, weight, bias), wanted, upstream)
        if grad is not None:
            grad = grad if pooled_upstream is None else grad + pooled_upstream
            grad = unpool(grad, corners, *ctx.size)
        return grad, *others, None


_apply = bare_apply(FusedPoolNormReLU)


def _fused(input: Tensor, weight: Tensor, bias: Tensor, *rest: Any) -> Tensor:
    if input.numel() == 0:
        return _plain(input, weight, bias, *rest)
    if wants_grad(input) or wants_grad(weight) or wants_grad(bias):
        output = _apply(input, weight, bias, rest)[0]
    else:
        output = _forward(input, weight, bias, *rest, False)[0]
    return laid_out_as(input, output)


pool_norm_relu = differentiable(
    "pool_norm_relu(Tensor input, Tensor weight, Tensor bias, Tensor(a!)? running_mean, "
    "Tensor(b!)? running_var, bool training, float momentum, float eps) -> Tensor",
    _fused,
    _plain,
)
