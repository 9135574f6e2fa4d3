"""The fused linear layer and loss for many labels: the choice of form, and autograd."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.fx import Proxy
from torch.nn.functional import linear

from catfast.ops.autograd import (
    bare_apply,
    differentiable,
    is_known_to_be_one,
    needs_plain_backward,
    plain_backward,
    wants_grad,
)
from catfast.ops.bce import bce
from catfast.ops.bce_plain import MEAN, NONE, bce_plain, has_ignored_target
from catfast.ops.label_chunks import (
    CPU_CHUNK,
    check_layer,
    empty_results,
    in_chunks,
    scaled,
    wide_dtype,
)
from catfast.ops.label_targets import as_dense, entries_of
from catfast.ops.library import LIBRARY, operator
from catfast.ops.private import cpu_has_bfloat16, is_any_autocast_enabled, is_traced

_ARGUMENTS = (
    "Tensor input, Tensor weight, Tensor? bias, Tensor target, Tensor? sample_weight, "
    "Tensor? pos_weight, int reduction, float[] options, float input_scale"
)


def _product_dtype(input: Tensor, weight: Tensor, autocast: torch.dtype | None) -> torch.dtype:
    dtype = torch.promote_types(input.dtype, weight.dtype)
    return dtype if autocast is None or dtype is torch.float64 else autocast


def _fake_pass(input: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return empty_results(input, weight, wide_dtype(_product_dtype(input, weight, None)), rest[7:10])


def _fake_chunks(input: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *_, dtype, wanted = rest
    return empty_results(input, weight, wide_dtype(dtype), wanted)


def _chunks_without_autocast(input: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    with torch.autocast(input.device.type, enabled=False):
        return in_chunks(input, *rest)


_pass = operator("many_labels_pass", _fake_pass)

# As an operator, so that a compiler does not unroll the loop and keep all its chunks.
_name = LIBRARY.define(
    f"many_labels_in_chunks({_ARGUMENTS}, ScalarType dtype, bool[] wanted) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor)"
)
LIBRARY.impl(_name, _chunks_without_autocast, "CompositeExplicitAutograd")
LIBRARY.impl(_name, torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake(f"catfast::{_name}", _fake_chunks, lib=LIBRARY)
_chunks = torch.ops.catfast.many_labels_in_chunks.default

_has_bfloat16 = cache(cpu_has_bfloat16)


def _takes_chunks(input: Tensor, target: Tensor, dtype: torch.dtype) -> bool:
    """The CPU's kernel computes in float32. It loses only where the processor has bfloat16
    products, and they are most of the work."""
    if not input.is_cpu:
        return True
    if dtype is not torch.bfloat16 or input.dim() != 2 or not _has_bfloat16():
        return False
    features = input.shape[1]
    if features < 128 or min(target.shape, default=0) < 128 or features * target.numel() < 2**25:
        return False
    # Each chunk goes through all of a sparse target's entries.
    return target.layout == torch.strided or len(entries_of(target).values) < CPU_CHUNK // 4


def _loss_and_grads(
    tensors: Sequence[Any], settings: Sequence[Any], wanted: Sequence[bool]
) -> tuple[Tensor, list[Tensor], Tensor | None]:
    """A reduced loss, the wanted gradients, and what these are yet to be divided by."""
    input, weight, bias, target, *weights = tensors
    reduction, options, input_scale, autocast = settings
    dtype = _product_dtype(input, weight, autocast)
    if _takes_chunks(input, target, dtype):
        loss, count, *grads = _chunks(*tensors, reduction, options, input_scale, dtype, wanted)
        return loss, grads, count.clamp(min=1) if reduction == MEAN else None
    entries: Sequence[Any] = ()
    if target.layout != torch.strided:
        entries = entries_of(target)
        target = entries.values.new_zeros(()).expand(target.shape)
    loss, count, *grads = _pass(
        input, weight, bias, target, *weights, reduction, options, input_scale, *wanted, *entries
    )
    if reduction == MEAN and has_ignored_target(options):
        return loss, grads, count.clamp(min=1).to(loss.dtype) / max(target.numel(), 1)
    return loss, grads, None


def _in_two_steps(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    sample_weight: Tensor | None,
    pos_weight: Tensor | None,
    reduction: int,
    options: Sequence[float],
    input_scale: float,
    autocast: torch.dtype | None,
    *,
    loss: Any = bce,
) -> Tensor:
    traced = is_traced()
    if not traced:
        check_layer(input, weight, bias, target)
    dtype = _product_dtype(input, weight, autocast)
    would_cast = not traced and is_any_autocast_enabled()
    with torch.autocast(input.device.type, enabled=False) if would_cast else nullcontext():
        bias = None if bias is None else bias.to(dtype)
        logits = linear(scaled(input, input_scale, dtype), weight.to(dtype), bias)
    if type(logits) is Proxy:  # a graph of torch.fx also serves one label, with targets (N,)
        logits = logits.view_as(target)
    elif target.layout != torch.strided:
        target = as_dense(target)
    losses = loss(logits, target, sample_weight, pos_weight, reduction, options, True)
    return losses.to(wide_dtype(dtype))


class FusedManyLabels(torch.autograd.Function):
    """The forward pass finds the gradients too; the backward pass only scales them."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None, rest: Any) -> Tensor:
        tensors, ctx.settings = (input, weight, bias, *rest[:3]), rest[3:]
        loss, *ctx.ready = _loss_and_grads(tensors, ctx.settings, ctx.needs_input_grad[:3])
        ctx.save_for_backward(*tensors)
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # Letting go of the gradients lets autograd keep them without a copy.
        ready, ctx.ready = ctx.ready, None
        tensors, wanted = ctx.saved_tensors, ctx.needs_input_grad[:3]
        if needs_plain_backward(upstream):

            def plain(*layer: Any) -> Tensor:
                arguments = *layer, *tensors[3:], *ctx.settings
                return _in_two_steps(*arguments, loss=bce_plain)

            return *plain_backward(plain, tensors[:3], wanted, upstream), None
        grads, divisor = ready or _loss_and_grads(tensors, ctx.settings, wanted)[1:]
        factor = upstream if divisor is None else upstream / divisor
        if not is_known_to_be_one(factor):
            # A compiler traces with subclasses, and would copy a saved tensor that changes.
            scale = Tensor.mul_ if type(factor) is Tensor else Tensor.mul
            grads = [scale(grad, factor) for grad in grads]
        return *(grad if needed else None for grad, needed in zip(grads, wanted, strict=True)), None


_apply = bare_apply(FusedManyLabels)


def _fused(input: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    target, sample_weight, pos_weight, reduction, *_ = rest
    # These have a result or a gradient for each logit, or need one.
    if reduction == NONE or any(map(wants_grad, (target, sample_weight, pos_weight))):
        return _in_two_steps(input, weight, bias, *rest)
    if is_grad_enabled() and (weight.requires_grad or input.requires_grad or wants_grad(bias)):
        return _apply(input, weight, bias, rest)
    return _loss_and_grads((input, weight, bias, *rest[:3]), rest[3:], [False] * 3)[0]


many_labels = differentiable(
    f"many_labels({_ARGUMENTS}, ScalarType? autocast) -> Tensor", _fused, _in_two_steps
)
