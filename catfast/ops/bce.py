"""Autograd for the fused loss, and the choice between its kernels and plain PyTorch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C._functorch import is_legacy_batchedtensor
from torch.compiler import is_compiling

from catfast.ops.bce_plain import MEAN, NONE, bce_plain, result_dtype
from catfast.ops.library import (
    LIBRARY,
    ORDINARY_TENSORS,
    has_kernels,
    is_transformed,
    operator,
    wants_grad,
)


def _fake_forward(input: Tensor, target: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    *_, reduction, _, at_least_float32 = rest
    dtype = result_dtype(input, target, at_least_float32)
    count = input.new_empty(int(reduction != NONE), dtype=torch.int64)
    if reduction == NONE:
        return torch.empty_like(input, dtype=dtype), count
    return input.new_empty((), dtype=dtype), count


def _fake_forward_with_grad(input: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return _fake_forward(input, *rest)[0], torch.empty_like(input)


def _fake_backward(
    upstream: Tensor, count: Any, input: Tensor, target: Tensor, *rest: Any
) -> Tensor:
    by_target = rest[-1]
    return torch.empty_like(target if by_target else input)


_forward = operator("bce_forward", _fake_forward)
_forward_with_grad = operator("bce_forward_with_grad", _fake_forward_with_grad)
_amend_grad = operator("bce_amend_grad", lambda *arguments: None)
_backward = operator("bce_backward", _fake_backward)


class FusedBCE(torch.autograd.Function):
    """Settings travel as one tuple, since autograd spends time on each argument."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, target: Tensor, settings: tuple[Any, ...]) -> Tensor:
        weight, pos_weight, reduction, options, at_least_float32, with_grad = settings
        run = _forward_with_grad if with_grad else _forward
        loss, extra = run(input, target, weight, pos_weight, reduction, options, at_least_float32)
        ctx.save_for_backward(input, target, weight, pos_weight, None if with_grad else extra)
        ctx.settings = reduction, options, at_least_float32
        ctx.ready_grad = extra if with_grad else None
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        # Letting go of the gradient lets autograd keep it without a copy.
        grad, ctx.ready_grad = ctx.ready_grad, None
        *tensors, count = ctx.saved_tensors
        by_input, by_target, _ = ctx.needs_input_grad
        if is_grad_enabled() or is_legacy_batchedtensor(upstream) or is_transformed():
            return *_plain_grads(upstream, tensors, ctx.settings, (by_input, by_target)), None
        if grad is not None and not by_target and upstream.is_cpu and upstream.item() == 1:
            return grad, None, None
        arguments = *tensors, *ctx.settings[:2]
        if grad is not None:
            _amend_grad(grad, upstream, *arguments)
        elif by_input:
            grad = _backward(upstream, count, *arguments, False)
        return grad, _backward(upstream, count, *arguments, True) if by_target else None, None


def _plain_grads(
    upstream: Tensor, tensors: list[Tensor], settings: tuple[Any, ...], wanted: tuple[bool, bool]
) -> tuple[Tensor | None, Tensor | None]:
    """The gradients by input and target, as operations that autograd can differentiate again."""
    create_graph = is_grad_enabled()
    with torch.enable_grad():
        # Views keep the two derivatives partial where the target depends on the input.
        pair = [tensor.view_as(tensor) for tensor in tensors[:2]]
        loss = bce_plain(*pair, *tensors[2:], *settings)  # type: ignore[arg-type]
    variables = [tensor for tensor, needed in zip(pair, wanted, strict=True) if needed]
    grads = torch.autograd.grad(loss, variables, upstream, create_graph=create_graph)
    return grads[0] if wanted[0] else None, grads[-1] if wanted[1] else None


# Function.apply only adds support for torch.func, which never comes this way, and costs 2 µs.
_apply = super(torch.autograd.Function, FusedBCE).apply


def _differentiable(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    pos_weight: Tensor | None,
    reduction: int,
    options: Sequence[float],
    at_least_float32: bool,
    eager: bool = False,
) -> Tensor:
    arguments = input, target, weight, pos_weight, reduction, options
    if not has_kernels(input) or wants_grad(weight) or wants_grad(pos_weight):
        if eager:
            torch.ops.catfast.bce_check.default(*arguments)
        return bce_plain(*arguments, at_least_float32)
    if not (is_grad_enabled() and (input.requires_grad or target.requires_grad)):
        return _forward(*arguments, at_least_float32)[0]
    # The forward pass can also write the gradient, when its scale is known by then. A float16
    # loss is nearly always scaled afterwards, so there the effort would be wasted.
    with_grad = (
        eager
        and input.requires_grad
        and (len(options) < 4 if reduction == MEAN else reduction != NONE)
        and input.dtype is not torch.float16
    )
    return _apply(input, target, (*arguments[2:], at_least_float32, with_grad))


LIBRARY.define(
    "bce(Tensor input, Tensor target, Tensor? weight, Tensor? pos_weight, int reduction, "
    "float[] options, bool at_least_float32) -> Tensor"
)
LIBRARY.impl("bce", _differentiable, "CompositeImplicitAutograd")


def bce(input: Tensor, target: Tensor, *settings: Any) -> Tensor:
    """`torch.ops.catfast.bce`, by the quickest way that the circumstances allow."""
    if not is_transformed():
        if is_compiling():
            return torch.ops.catfast.bce.default(input, target, *settings)
        if type(input) in ORDINARY_TENSORS and type(target) in ORDINARY_TENSORS:
            return _differentiable(input, target, *settings, eager=True)  # type: ignore[misc]
    for factor in settings[:2]:
        if factor is not None and torch.broadcast_shapes(factor.shape, input.shape) != input.shape:
            raise RuntimeError(
                f"a weight has shape {tuple(factor.shape)}, which does not broadcast to the shape "
                f"{tuple(input.shape)} of input"
            )
    return bce_plain(input, target, *settings)
