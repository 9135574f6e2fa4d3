"""The fused loss: fake kernels and autograd."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from catfast.ops.autograd import (
    bare_apply,
    differentiable,
    holds_its_data,
    is_constant,
    is_known_to_be_one,
    needs_plain_backward,
    plain_backward,
    wants_grad,
)
from catfast.ops.bce_plain import MEAN, NONE, bce_plain, has_ignored_target, result_dtype
from catfast.ops.library import NARROW_DTYPES, operator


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


loss_alone = operator("bce_forward", _fake_forward)
loss_with_grad = operator("bce_forward_with_grad", _fake_forward_with_grad)
_amend_grad = operator("bce_amend_grad", lambda *arguments: None)
_backward = operator("bce_backward", _fake_backward)


class FusedSlope(torch.autograd.Function):
    """The gradient by the logits of a loss without `focal_gamma`, for `create_graph=True`."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, tensors: tuple[Any, ...], settings: Any) -> Tensor:
        upstream, count, *rest = tensors
        ctx.save_for_backward(input, *tensors)
        ctx.settings = settings
        return _backward(upstream, count, input, *rest, *settings, False)

    @staticmethod
    def backward(ctx: Any, arriving: Tensor) -> tuple[Tensor | None, ...]:
        input, upstream, count, target, weight, pos_weight = ctx.saved_tensors
        reduction, options = ctx.settings
        # Whatever the options, the gradient is a sigmoid that rises between two limits.
        if not options and weight is None and pos_weight is None:
            rise = upstream / input.numel() if reduction == MEAN else upstream
        else:
            rest = target, weight, pos_weight, reduction, options, False
            high, low = (
                _backward(upstream, count, input.new_full((), limit).expand_as(input), *rest)
                for limit in (math.inf, -math.inf)
            )
            rise = high.sub_(low)
        if has_ignored_target(options):
            input = input.masked_fill(rise == 0, 0)  # an ignored logit may be NaN
        return arriving * rise * input.sigmoid() * (-input).sigmoid_(), None, None


_apply_slope = bare_apply(FusedSlope)


class FusedBCE(torch.autograd.Function):
    """Settings travel as one tuple, since autograd spends time on each argument."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, target: Tensor, settings: tuple[Any, ...]) -> Tensor:
        weight, pos_weight, reduction, options, at_least_float32, with_grad = settings
        run = loss_with_grad if with_grad else loss_alone
        loss, extra = run(input, target, weight, pos_weight, reduction, options, at_least_float32)
        ctx.save_for_backward(input, target, weight, pos_weight, None if with_grad else extra)
        ctx.settings = reduction, options, at_least_float32
        ctx.ready_grad = extra if with_grad else None
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # Letting go of the gradient lets autograd keep it without a copy.
        grad, ctx.ready_grad = ctx.ready_grad, None
        *tensors, count = ctx.saved_tensors
        by_input, by_target, _ = wanted = ctx.needs_input_grad
        if needs_plain_backward(upstream):
            options = ctx.settings[1]
            is_focal, is_wide = options and options[2], tensors[0].dtype not in NARROW_DTYPES
            if is_wide and not (is_focal or by_target) and is_constant(upstream):
                slope = _apply_slope(tensors[0], (upstream, count, *tensors[1:]), ctx.settings[:2])
                return slope, None, None
            grads = plain_backward(
                lambda *views: bce_plain(*views, *ctx.settings), tensors, wanted[:2], upstream
            )
            return *grads, None
        if grad is not None and not by_target and is_known_to_be_one(upstream):
            return grad, None, None
        arguments = *tensors, *ctx.settings[:2]
        if grad is not None:
            _amend_grad(grad, upstream, *arguments)
        elif by_input:
            grad = _backward(upstream, count, *arguments, False)
        return grad, _backward(upstream, count, *arguments, True) if by_target else None, None


_apply = bare_apply(FusedBCE)


def _fused(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    pos_weight: Tensor | None,
    reduction: int,
    options: Sequence[float],
    at_least_float32: bool,
) -> Tensor:
    weighted = weight is not None or pos_weight is not None
    if weighted and (wants_grad(weight) or wants_grad(pos_weight)):
        return bce_plain(input, target, weight, pos_weight, reduction, options, at_least_float32)
    if not (is_grad_enabled() and (input.requires_grad or target.requires_grad)):
        return loss_alone(input, target, weight, pos_weight, reduction, options, at_least_float32)[
            0
        ]
    # The forward pass also writes the gradient, if its scale is known by then. Not in float16,
    # where the loss is nearly always scaled afterwards; nor while a compiler traces with tensor
    # subclasses, since amending a saved tensor would make it copy that tensor.
    with_grad = (
        input.requires_grad
        and (not has_ignored_target(options) if reduction == MEAN else reduction != NONE)
        and input.dtype is not torch.float16
        and (type(target) is Tensor or holds_its_data(target))
    )
    settings = weight, pos_weight, reduction, options, at_least_float32, with_grad
    return _apply(input, target, settings)


bce = differentiable(
    "bce(Tensor input, Tensor target, Tensor? weight, Tensor? pos_weight, int reduction, "
    "float[] options, bool at_least_float32) -> Tensor",
    _fused,
    bce_plain,
)
