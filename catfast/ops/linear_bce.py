"""The fused linear layer and loss: its fake kernel, autograd, and its form in two steps."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, is_grad_enabled, strided

from catfast.ops.autograd import (
    bare_apply,
    differentiable,
    is_known_to_be_one,
    needs_plain_backward,
    plain_backward,
    wants_grad,
)
from catfast.ops.bce import bce
from catfast.ops.bce_plain import MEAN, NONE, SUM, bce_plain, has_ignored_target, result_dtype
from catfast.ops.csr import can_read, check_csr, csr_parts, csr_product
from catfast.ops.library import operator
from catfast.ops.private import is_traced

NO_GRADIENTS, PARAMETERS, PARAMETERS_AND_LOGITS = range(3)


def _fake_results(rows: int, weight: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    reduction, _, _, gradients, *double_loss = rest[4:]
    return (
        weight.new_empty(
            (rows,) if reduction == NONE else (), dtype=torch.float64 if any(double_loss) else None
        ),
        weight.new_empty(weight.shape if gradients else 0),
        weight.new_empty(1 if gradients else 0),
        weight.new_empty(rows if gradients == PARAMETERS_AND_LOGITS else 0),
    )


def _fake_sparse(
    starts: Tensor, columns: Tensor, values: Tensor, shape: Sequence[int], *rest: Any
) -> tuple[Tensor, ...]:
    return *_fake_results(shape[0], *rest), values.new_empty((), dtype=torch.int32)


_dense_pass = operator("linear_bce_pass", lambda input, *rest: _fake_results(input.shape[0], *rest))
_sparse_pass = operator("sparse_linear_bce_pass", _fake_sparse)


def linear_bce_pass(input: Tensor, *rest: Any) -> Sequence[Tensor]:
    """The loss, and its gradients by weight, bias and logits. Autograd does not see it."""
    if input.layout is strided:
        return _dense_pass(input, *rest)
    *results, malformed = _sparse_pass(*csr_parts(input), input.shape, *rest)
    if can_read(malformed) and malformed.item():
        check_csr(input)
    return results


def _is_sparse(input: Tensor) -> bool:
    return isinstance(input, Tensor) and input.layout is not strided  # torch.fx has proxies


def _logits(input: Tensor, weight: Tensor, bias: Tensor | None, input_scale: float) -> Tensor:
    traced = is_traced()
    if not traced and (input.dim() != 2 or weight.shape != (1, input.shape[1])):
        raise RuntimeError(
            f"input and weight must have shapes (N, D) and (1, D), got {tuple(input.shape)} and "
            f"{tuple(weight.shape)}"
        )
    dtype = result_dtype(input, weight, at_least_float32=True)
    with nullcontext() if traced else torch.autocast(input.device.type, enabled=False):
        vector = weight[0].to(dtype)
        dots = csr_product(input, vector) if _is_sparse(input) else input.to(dtype) @ vector
        logits = dots * input_scale
    return logits if bias is None else logits + bias.reshape(())


def _in_two_steps(
    input: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any, loss: Any = bce
) -> Tensor:
    target, *settings, input_scale = rest
    logits = _logits(input, weight, bias, input_scale)
    return loss(logits, target, *settings, False).to(logits.dtype)


class FusedLinearBCE(torch.autograd.Function):
    """The forward pass finds the gradients too; the backward pass only scales them."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None, rest: Any) -> Tensor:
        gradients = PARAMETERS_AND_LOGITS if ctx.needs_input_grad[0] else PARAMETERS
        if rest[3] == NONE:
            gradients = NO_GRADIENTS
        loss, *ctx.ready_grads = linear_bce_pass(input, weight, bias, *rest, gradients)
        ctx.save_for_backward(input, weight, bias, *rest[:3])
        ctx.settings = rest[3:]
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # Letting go of the gradients lets autograd keep them without a copy.
        grads, ctx.ready_grads = ctx.ready_grads, None
        tensors = ctx.saved_tensors
        by_input, _, by_bias, _ = wanted = ctx.needs_input_grad
        if needs_plain_backward(upstream):
            input = tensors[0]

            def plain(view: Tensor, *views: Any) -> Tensor:
                return _in_two_steps(
                    view if by_input else input, *views, *ctx.settings, loss=bce_plain
                )

            variables = input if by_input else None, *tensors[1:]  # a CSR matrix has no view
            return *plain_backward(plain, variables, wanted[:3], upstream), None
        if ctx.settings[0] == NONE:
            *layer, sample_weight, pos_weight = tensors
            factors = upstream if sample_weight is None else upstream * sample_weight
            settings = SUM, *ctx.settings[1:], PARAMETERS
            _, weight_grad, bias_grad, _ = linear_bce_pass(*layer, factors, pos_weight, *settings)
            return None, weight_grad, bias_grad if by_bias else None, None
        if grads is None:
            gradients = PARAMETERS_AND_LOGITS if by_input else PARAMETERS
            grads = linear_bce_pass(*tensors, *ctx.settings, gradients)[1:]
        weight_grad, bias_grad, logit_grad = grads
        input_grad = None
        if by_input:
            input_grad = torch.outer(logit_grad * (upstream * ctx.settings[-1]), tensors[1][0])
        if not is_known_to_be_one(upstream):
            weight_grad, bias_grad = weight_grad * upstream, bias_grad * upstream
        return input_grad, weight_grad, bias_grad if by_bias else None, None


_apply = bare_apply(FusedLinearBCE)


def _fused(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    sample_weight: Tensor | None,
    pos_weight: Tensor | None,
    reduction: int,
    options: Sequence[float],
    input_scale: float,
) -> Tensor:
    dtype = torch.float64 if torch.float64 in (input.dtype, weight.dtype) else torch.float32
    if weight.dtype is not dtype and weight.is_floating_point():
        weight = weight.to(dtype)
    if bias is not None and bias.dtype is not dtype:
        bias = bias.to(dtype)
    if dtype is torch.float64 and input.is_floating_point():
        input = input.double()
    rest = target, sample_weight, pos_weight, reduction, options, input_scale
    if not is_grad_enabled():
        return linear_bce_pass(input, weight, bias, *rest, NO_GRADIENTS)[0]
    if target.requires_grad or wants_grad(sample_weight) or wants_grad(pos_weight):
        return _in_two_steps(input, weight, bias, *rest)
    if not (weight.requires_grad or input.requires_grad or wants_grad(bias)):
        return linear_bce_pass(input, weight, bias, *rest, NO_GRADIENTS)[0]
    if input.layout is strided:
        # In these cases the scale of each row's gradient is not known during the pass.
        recounts = input.requires_grad and reduction == MEAN and has_ignored_target(options)
        needs_two_steps = reduction == NONE or recounts
    else:
        # Unreduced losses take a second pass: the two steps would add with atomics on a GPU.
        needs_two_steps = input.requires_grad
    if needs_two_steps:
        return _in_two_steps(input, weight, bias, *rest)
    return _apply(input, weight, bias, rest)


linear_bce = differentiable(
    "linear_bce(Tensor input, Tensor weight, Tensor? bias, Tensor target, Tensor? sample_weight, "
    "Tensor? pos_weight, int reduction, float[] options, float input_scale) -> Tensor",
    _fused,
    _in_two_steps,
)
