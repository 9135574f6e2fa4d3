"""Adam's operators, and the same step in plain PyTorch. csrc/ops/adam.cpp gives the arguments."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from catfast.ops import adam_8bit
from catfast.ops.library import NARROW_DTYPES, operator

GRAD_SCALE, FOUND_INF, GRAD_SQUARE_SUM = -1, -2, -3
AMSGRAD, CODED = 1, 2  # kinds of moments
SQUARE_SUMS = 1024  # the parts in which a step leaves the sum of its gradients' squares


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
    moments: float


COLUMNS = len(Group._fields)


def widest(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64  # MPS has no float64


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


def _move(value: Tensor, grad: Tensor, step: Tensor, moments: list[Tensor], group: Group) -> None:
    first, second, *peak = moments
    step = step.reshape(()).to(value.dtype)

    if group.weight_decay and not group.decoupled:
        grad.add_(value, alpha=group.weight_decay)
    first.mul_(group.beta1).add_(grad * (1 - group.beta1))
    second.mul_(group.beta2).addcmul_(grad * (1 - group.beta2), grad)
    if peak:
        second = torch.maximum(peak[0], second, out=peak[0])
    denominator = second.sqrt().div_(_correction(group.beta2, step).sqrt()).add_(group.eps)
    change = (first * (group.lr / _correction(group.beta1, step))).div_(denominator)
    if group.weight_decay and group.decoupled:
        change.add_(value * (group.lr * group.weight_decay))
    value.sub_(change)


def _update(param: Tensor, grad: Tensor, state: Iterator[Tensor], group: Group) -> None:
    step = next(state).add_(1)
    moments = [_real(next(state)) for _ in range(3 if group.moments == AMSGRAD else 2)]
    if param.dtype not in NARROW_DTYPES:
        return _move(param, grad, step, moments, group)
    residual = next(state)
    value = param.float() + residual * _residual_unit(param)
    _move(value, grad, step, moments, group)
    param.copy_(value)
    units = (value - param).div_(_residual_unit(param))
    residual.copy_(units.nan_to_num_().clamp_(-32764, 32764).round_())


def _update_coded(param: Tensor, grad: Tensor, state: Iterator[Tensor], group: Group) -> None:
    step, codes = next(state), [next(state), next(state)]
    step.copy_(torch.where(step < 2**24, step + 1, 2**23))
    order, value = adam_8bit.memory_order(param), param.float()
    moments = adam_8bit.decode(codes[0], codes[1], param, order)
    _move(value, grad, step, moments, group)
    adam_8bit.encode(moments, codes, order, step)
    if param.dtype in NARROW_DTYPES:
        adam_8bit.round_by_chance(value, param, step)


def _state_count(params: list[Tensor], groups: list[Any]) -> int:
    rows = zip(groups[::COLUMNS], groups[COLUMNS - 1 :: COLUMNS], strict=True)
    kinds = [kind for count, kind in rows for _ in range(int(count))]
    return sum(
        3 + (kind == AMSGRAD) + (kind != CODED and param.dtype in NARROW_DTYPES)
        for param, kind in zip(params, kinds, strict=True)
    )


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
    skips = bool(filled.get(FOUND_INF))
    if len(state) > _state_count(params, groups):
        state[-1].zero_()[0] = math.inf if skips else square_sum_plain(grads)
    if skips:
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
        update = _update_coded if group.moments == CODED else _update
        for _ in range(int(group.param_count)):
            param, grad = next(pairs)
            param, grad = _real(param), _real(grad)
            wide = torch.promote_types(grad.dtype, torch.float32)
            update(param, grad.to(wide) * factor, states, group)


@torch.no_grad()
def square_sum_plain(tensors: list[Tensor]) -> Tensor:
    wide = widest(tensors[0].device)
    norms = [torch.linalg.vector_norm(_real(tensor), dtype=wide) for tensor in tensors]
    return torch.stack(norms).square().sum()


adam_check = torch.ops.catfast.adam_check.default
adam_step = operator("adam_step", lambda *arguments: None, adam_step_plain)
square_sum = operator(
    "square_sum", lambda tensors: tensors[0].new_empty((), dtype=torch.float64), square_sum_plain
)
