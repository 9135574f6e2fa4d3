"""Adam and AdamW, with all parameters updated in one fused call."""

import math
import weakref
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from catfast.ops.adam import (
    COLUMNS,
    FOUND_INF,
    GRAD_SCALE,
    GRAD_SQUARE_SUM,
    adam_check,
    adam_step,
    square_sum,
)
from catfast.ops.held import FEWEST_HELD, Held
from catfast.ops.native import native
from catfast.ops.private import increment_version
from catfast.optim import shards
from catfast.optim.adam_state import Sealed, conform, for_saving
from catfast.optim.lean import LeanOptimizer

Group = dict[str, Any]
# The operator's arguments: params, grads, state, groups, scalars, slots.
Call = tuple[list[Tensor], list[Tensor], list[Tensor], list[Any], list[Tensor], list[int]]
# A call, and the DTensors whose shards are its parameters, if they are.
Batch = tuple[Call, list[Tensor] | None]

_DTYPES = (
    *(torch.float32, torch.float64, torch.bfloat16, torch.float16),
    *(torch.complex64, torch.complex128),
)


class Adam(LeanOptimizer, torch.optim.Adam):
    """`torch.optim.Adam` on fused kernels.

    Every step is fused and can be captured in a CUDA graph, whatever `foreach`, `fused` and
    `capturable` say. As in torch, `fused=True` leaves a GradScaler's unscaling to the step. Beside
    bfloat16 and float16 parameters the moments are float32, and a 16-bit residual keeps the updates
    that rounding would lose.

    Args:
        max_grad_norm: clips by the norm of all gradients in all groups, as `clip_grad_norm_` would
            before the step, but leaves `.grad` as it is.
    """

    _fits_one_call = False  # as the last full inspection found
    _held: Held | None = None
    _zero: "weakref.ref[Any] | None" = None

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
        max_grad_norm: float | None = None,
    ) -> None:
        self._max_grad_norm = max_grad_norm
        self._zero = shards.enclosing_zero()
        beta1, beta2 = (beta if isinstance(beta, Tensor) else float(beta) for beta in betas)
        torch.optim.Adam.__init__(
            self,
            params,
            lr,
            (beta1, beta2),
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=decoupled_weight_decay,
        )

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        # Without a limit the groups have torch's keys only, as its checkpoints do.
        if (limit := vars(self).pop("_max_grad_norm", None)) is not None:
            self.defaults["max_grad_norm"] = limit
        super().add_param_group(param_group)
        try:
            _check_group(param_group)
        except ValueError:
            self.param_groups.pop()
            raise
        self._fits_one_call = False

    def state_dict(self) -> dict[str, Any]:
        def widen(_: Optimizer, saved: dict[str, Any]) -> None:
            saved["state"] = {
                key: for_saving(state) if isinstance(state, dict) else state
                for key, state in saved["state"].items()
            }

        with self.register_state_dict_post_hook(widen, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        def seal(_: Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
            known = {index for group in saved["param_groups"] for index in group["params"]}
            state = {key: Sealed(v) if key in known else v for key, v in saved["state"].items()}
            groups = [dict(group) for group in saved["param_groups"]]
            for group, own in zip(groups, self.param_groups, strict=False):
                # A run that was saved without a limit does not switch this one's off.
                limit = group.pop("max_grad_norm", None) or own.get("max_grad_norm")
                if limit is not None or "max_grad_norm" in own:
                    group["max_grad_norm"] = limit
            return {**saved, "state": state, "param_groups": groups}

        with self.register_load_state_dict_pre_hook(seal):
            super().load_state_dict(state_dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        defaults = state.get("defaults") or self.defaults
        for group in state["param_groups"]:
            for name, default in defaults.items():
                group.setdefault(name, default)
            _check_group(group)
            for param in group["params"]:
                if isinstance(saved := state["state"].get(param), Sealed):
                    state["state"][param] = opened = saved.open()
                    if opened:
                        conform(opened, param, group["amsgrad"])
        Optimizer.__setstate__(self, state)
        self._fits_one_call, self._held = False, None

    def _update(self) -> None:
        # The operator checks everything before it writes, so the usual step can assume that
        # nothing has changed. A refusal means new state, a moved model or a mistake.
        if self._fits_one_call and self._try_usual_step():
            return
        self._held = None
        batches = [_on_this_rank(self._gather(chosen)) for chosen in self._inspect()]
        if len(batches) > 1:
            for call, _ in batches:
                adam_check(*call)
        self._attach_norm(batches)
        for call, sharded in batches:
            adam_step(*call)
            increment_version(sharded or call[0])

    def _try_usual_step(self) -> bool:
        """Steps and returns True, or changes nothing."""
        try:
            call = self._gather(self.param_groups)
        except KeyError:
            return False
        params, grads, state, rows, scalars, slots = call
        if not params:
            return True
        try:
            self._attach_norm([(call, None)])
            held = self._held = Held.of(state, self._held) if len(state) >= FEWEST_HELD else None
            if held and held.key:
                adam_step(params, grads, [], rows, scalars, slots, held.key)
            else:
                adam_step(*call)
        except RuntimeError:
            if _is_acceptable(call):
                raise  # no refusal: part of the step may have been taken
            return False
        increment_version(params)
        return True

    def _inspect(self) -> list[list[Group]]:
        """Brings the state up to date, and shares out each group's parameters among calls."""
        for group in self.param_groups:
            _check_group(group)
            if any(p.grad is not None and p.grad.layout != torch.strided for p in group["params"]):
                raise RuntimeError("Adam does not support sparse gradients; SparseAdam does")
        # One call serves one device and sharding.
        calls: dict[Any, list[Group]] = defaultdict(
            lambda: [{**group, "params": []} for group in self.param_groups]
        )
        simple = True
        for index, group in enumerate(self.param_groups):
            for param in group["params"]:
                spread = shards.sharding(param)
                simple = simple and spread is None
                if param.grad is not None:
                    conform(self.state[param], param, group["amsgrad"])
                    calls[param.device, spread][index]["params"].append(param)
        self._fits_one_call = simple and len(calls) <= 1
        return list(calls.values())

    def _gather(self, groups: list[Group]) -> Call:
        params, grads, state, counts = native.gather_adam(groups, self.state)
        rows: list[Any] = []
        call: Call = params, grads, state, rows, [], []
        if not params:
            return call
        for index, group in enumerate(groups):
            lr, (beta1, beta2), limit = group["lr"], group["betas"], group.get("max_grad_norm")
            rows += (
                counts[index],
                lr,
                beta1,
                beta2,
                group["eps"],
                group["weight_decay"],
                math.inf if limit is None else limit,
                group["decoupled_weight_decay"],
                group["maximize"],
                group["amsgrad"],
            )
            if not (type(lr) is type(beta1) is type(beta2) is float):
                _resolve_tensors(call, index * COLUMNS)
        attributes = self.__dict__
        if "found_inf" in attributes or "grad_scale" in attributes:
            for slot, name in ((GRAD_SCALE, "grad_scale"), (FOUND_INF, "found_inf")):
                if attributes.get(name) is not None:
                    _attach(call, slot, attributes[name])
        return call

    def _attach_norm(self, batches: list[Batch]) -> None:
        for group in self.param_groups:
            if group.get("max_grad_norm") is not None and batches:
                total = self._grad_square_sum(batches)
                for call, _ in batches:
                    _attach(call, GRAD_SQUARE_SUM, total)
                return

    def _grad_square_sum(self, batches: list[Batch]) -> Tensor:
        if zero := self._zero and self._zero():
            # This rank steps only some of the parameters, but it has the gradients of all.
            by_device = defaultdict(list)
            for param in (param for group in zero.param_groups for param in group["params"]):
                if param.grad is not None:
                    by_device[param.device].append(param.grad)
            parts = [square_sum(grads) for grads in by_device.values()]
        else:
            parts = [_square_sum_over_ranks(call[1], sharded) for call, sharded in batches]
        return sum((part.to(parts[0]) for part in parts[1:]), parts[0])


class AdamW(Adam, torch.optim.AdamW):
    """`torch.optim.AdamW` on fused kernels; see `Adam`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
            max_grad_norm=max_grad_norm,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True


def _on_this_rank(call: Call) -> Batch:
    params, grads, state, rows, scalars, slots = call
    if not (spread := shards.sharding(params[0])):
        return call, None
    grads = shards.local(shards.placed_like(grads, spread))
    return (
        shards.local(params),
        grads,
        shards.local(state),
        rows,
        shards.local(scalars),
        slots,
    ), params


def _square_sum_over_ranks(grads: list[Tensor], sharded: list[Tensor] | None) -> Tensor:
    own = square_sum(grads)
    return shards.summed_over_shards(own, shards.sharding(sharded[0])) if sharded else own


def _is_acceptable(call: Call) -> bool:
    try:
        adam_check(*call)
    except RuntimeError:
        return False
    return True


def _resolve_tensors(call: Call, row: int) -> None:
    """A row's lr and betas become numbers, or stay on their device to be read when it steps."""
    rows = call[3]
    for slot in range(row + 1, row + 4):
        if isinstance(rows[slot], Tensor) and not rows[slot].is_cpu:
            _attach(call, slot, rows[slot])
            rows[slot] = 0
        rows[slot] = float(rows[slot])


def _attach(call: Call, slot: int, scalar: Tensor) -> None:
    params, _, _, _, scalars, slots = call
    scalars.append(scalar.to(params[0].device))
    slots.append(slot)


def _check_group(group: dict[str, Any]) -> None:
    if group["differentiable"]:
        raise ValueError("differentiable=True cannot be fused; use torch.optim for it")
    limit = group.get("max_grad_norm")
    if limit is not None and not limit > 0:
        raise ValueError(f"max_grad_norm must be positive or None, got {limit}")
    if limit is not None and any(map(shards.is_hidden_shard, group["params"])):
        raise ValueError(
            "max_grad_norm cannot reach the other ranks' gradients under FullyShardedDataParallel; "
            "leave it out and call the model's clip_grad_norm_, or use fully_shard"
        )
    for param in group["params"]:
        trainable = param.requires_grad or param.grad is not None
        if trainable and (param.dtype not in _DTYPES or param.layout != torch.strided):
            raise ValueError(
                "parameters must be dense and floating (16 to 64 bits), complex64 or complex128, "
                f"got {param.dtype} with layout {param.layout}"
            )
