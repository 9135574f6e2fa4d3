"""Adam's operators, and the same step in plain PyTorch. csrc/ops/adam.cpp gives the arguments."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from catfast.ops.library import NARROW_DTYPES, operator

GRAD_SCALE, FOUND_INF, GRAD_SQUARE_SUM = -1, -2, -3


class Group(NamedTuple):
    """One group's row in the `groups` argument."""

    param_count: float
    lr: Any
    beta1: Any
    beta2: Any
    eps: float
    weight_decay: float
    max_grad_norm: float
    decoupled: float
    maximize: float
    amsgrad: float


COLUMNS = len(Group._fields)


def _real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _residual_unit(param: Tensor) -> Tensor:
    """A 65,536th of the spacing of 16-bit numbers at `param`, as in csrc/math/adam.h."""
    limits = torch.finfo(param.dtype)
    binade = (param.float().view(torch.int32) & 0x7F800000).view(torch.float32)
    return binade.clamp(max(limits.tiny, 2.0**-95), 2.0**127) * (limits.eps / 65536)


def _correction(beta: Any, step: Tensor) -> Tensor:
    """1 - beta^step, without the cancellation that float32 would suffer."""
    log_beta = beta.log() if isinstance(beta, Tensor) else math.log(beta) if beta else -math.inf
    return -torch.expm1(step * log_beta)


def _update(
    param: Tensor, grad: Tensor, state: Iterator[Tensor], group: Group, factor: Any
) -> None:
    step, first, second = next(state).add_(1), _real(next(state)), _real(next(state))
    peak = _real(next(state)) if group.amsgrad else None
    residual = next(state) if param.dtype in NARROW_DTYPES else None
    value = param if residual is None else param.float() + residual * _residual_unit(param)
    step = step.reshape(()).to(value.dtype)

    grad = grad.to(value.dtype) * factor
    if group.weight_decay and not group.decoupled:
        grad.add_(value, alpha=group.weight_decay)
    first.mul_(group.beta1).add_(grad * (1 - group.beta1))
    second.mul_(group.beta2).addcmul_(grad * (1 - group.beta2), grad)
    if peak is not None:
        second = torch.maximum(peak, second, out=peak)
    denominator = second.sqrt().div_(_correction(group.beta2, step).sqrt()).add_(group.eps)
    change = (first * (group.lr / _correction(group.beta1, step))).div_(denominator)
    if group.weight_decay and group.decoupled:
        change.add_(value * (group.lr * group.weight_decay))
    value.sub_(change)
    if residual is not None:
        param.copy_(value)
        units = (value - param).div_(_residual_unit(param))
        residual.copy_(units.nan_to_num_().clamp_(-32764, 32764).round_())


@torch.no_grad()
def adam_step_plain(
    params: list[Tensor],
    grads: list[Tensor],
    state: list[Tensor],
    groups: list[Any],
    scalars: list[Tensor],
    slots: list[int],
) -> None:
    adam_check(params, grads, state, groups, scalars, slots)
    filled = {slot: scalar.reshape(()) for slot, scalar in zip(slots, scalars, strict=True)}
    if filled.get(FOUND_INF):
        return
    scale = filled.get(GRAD_SCALE, 1.0)
    numbers: list[Any] = [filled.get(slot, number) for slot, number in enumerate(groups)]
    pairs, states = zip(params, grads, strict=True), iter(state)
    for start in range(0, len(numbers), COLUMNS):
        group = Group(*numbers[start : start + COLUMNS])
        factor = (-1 if group.maximize else 1) / scale
        if group.max_grad_norm < math.inf and GRAD_SQUARE_SUM in filled:
            norm = filled[GRAD_SQUARE_SUM].sqrt() / scale
            factor = factor * (group.max_grad_norm / (norm + 1e-6)).clamp(max=1)
        for _ in range(int(group.param_count)):
            param, grad = next(pairs)
            _update(_real(param), _real(grad), states, group, factor)


@torch.no_grad()
def square_sum_plain(tensors: list[Tensor]) -> Tensor:
    wide = torch.float32 if tensors[0].is_mps else torch.float64  # MPS has no float64
    norms = [torch.linalg.vector_norm(_real(tensor), dtype=wide) for tensor in tensors]
    return torch.stack(norms).square().sum()


adam_check = torch.ops.catfast.adam_check.default
adam_step = operator("adam_step", lambda *arguments: None, adam_step_plain)
square_sum = operator(
    "square_sum", lambda tensors: tensors[0].new_empty((), dtype=torch.float64), square_sum_plain
)
