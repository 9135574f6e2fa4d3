"""Adam and AdamW, with all parameters updated in one fused call."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _increment_version
from torch.optim.optimizer import Optimizer, ParamsT

from catfast.ops.adam import (
    FOUND_INF,
    GRAD_SCALE,
    GRAD_SQUARE_SUM,
    adam_check,
    adam_step,
    square_sum,
)
from catfast.optim import shards
from catfast.optim.adam_state import Sealed, conform
from catfast.optim.lean import LeanOptimizer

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

    `foreach`, `fused` and `capturable` change nothing: every step is fused and can be captured in
    a CUDA graph. Beside bfloat16 and float16 parameters the moments are float32, and a 16-bit
    residual keeps the updates that rounding would lose.

    Args:
        max_grad_norm: clips by the norm of all gradients in all groups, as `clip_grad_norm_` would
            before the step, but leaves `.grad` as it is.
    """

    _step_supports_amp_scaling = True  # GradScaler then sets `grad_scale` and `found_inf`
    _fits_one_call = False  # as the last full inspection found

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
        if "max_grad_norm" not in self.defaults:
            self.defaults["max_grad_norm"] = self._max_grad_norm
        super().add_param_group(param_group)
        try:
            _check_group(param_group)
        except ValueError:
            self.param_groups.pop()
            raise
        self._fits_one_call = False

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        def seal(_: Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
            known = {index for group in saved["param_groups"] for index in group["params"]}
            state = {key: Sealed(v) if key in known else v for key, v in saved["state"].items()}
            return {**saved, "state": state}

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
        self._fits_one_call = False

    def _update(self) -> None:
        # The operator checks everything before it writes, so the usual step can assume that
        # nothing has changed. A refusal means new state, a moved model or a mistake.
        if self._fits_one_call:
            try:
                return self._run([(self._gather(None), None)])
            except (KeyError, RuntimeError) as error:
                if "CUDA error" in str(error) or "out of memory" in str(error):
                    raise  # no refusal: part of the step may have been taken
        batches = [_on_this_rank(self._gather(chosen)) for chosen in self._inspect()]
        if len(batches) > 1:
            for call, _ in batches:
                adam_check(*call)
        self._run(batches)

    def _inspect(self) -> list[Sequence[Sequence[Tensor]]]:
        """Brings the state up to date, and shares out each group's parameters among calls."""
        for group in self.param_groups:
            _check_group(group)
            if any(p.grad is not None and p.grad.layout != torch.strided for p in group["params"]):
                raise RuntimeError("Adam does not support sparse gradients; SparseAdam does")
        # One call serves one device and sharding. As in torch, a parameter listed twice takes two
        # steps.
        calls: dict[Any, list[list[Tensor]]] = defaultdict(lambda: [[] for _ in self.param_groups])
        seen: Counter[Tensor] = Counter()
        simple = True
        for index, group in enumerate(self.param_groups):
            for param in group["params"]:
                seen[param] += 1
                spread = shards.sharding(param)
                simple = simple and seen[param] == 1 and spread is None
                if param.grad is not None:
                    conform(self.state[param], param, group["amsgrad"])
                    calls[param.device, spread, seen[param]][index].append(param)
        self._fits_one_call = simple and len(calls) <= 1
        return list(calls.values())

    def _gather(self, chosen: Sequence[Sequence[Tensor]] | None) -> Call:
        call: Call = [], [], [], [], [], []
        params, grads, tensors, rows, _, _ = call
        states = self.state
        live: list[tuple[int, Tensor | None]] = []
        for index, group in enumerate(self.param_groups):
            amsgrad, before = group["amsgrad"], len(params)
            for param in group["params"] if chosen is None else chosen[index]:
                if (grad := param.grad) is not None:
                    state = states[param]
                    params.append(param)
                    grads.append(grad)
                    tensors += state["step"], state["exp_avg"], state["exp_avg_sq"]
                    if amsgrad:
                        tensors.append(state["max_exp_avg_sq"])
                    if "residual" in state:
                        tensors.append(state["residual"])
            rows.append(len(params) - before)
            for value in (group["lr"], *group["betas"]):
                if type(value) is not float and isinstance(value, Tensor) and not value.is_cpu:
                    live.append((len(rows), value))
                    value = 0
                rows.append(float(value))
            limit = group["max_grad_norm"]
            rows += (
                group["eps"],
                group["weight_decay"],
                math.inf if limit is None else limit,
                group["decoupled_weight_decay"],
                group["maximize"],
                amsgrad,
            )
        attributes = self.__dict__
        if "found_inf" in attributes or "grad_scale" in attributes:
            live.append((GRAD_SCALE, attributes.get("grad_scale")))
            live.append((FOUND_INF, attributes.get("found_inf")))
        for slot, scalar in live if params else ():
            if scalar is not None:
                _attach(call, slot, scalar)
        return call

    def _run(self, batches: list[Batch]) -> None:
        if not batches or not batches[0][0][0]:
            return
        for group in self.param_groups:
            if group["max_grad_norm"] is not None:
                total = _grad_square_sum(batches)
                for call, _ in batches:
                    _attach(call, GRAD_SQUARE_SUM, total)
                break
        for call, sharded in batches:
            adam_step(*call)
            _increment_version(sharded or call[0])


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


def _grad_square_sum(batches: list[Batch]) -> Tensor:
    total = None
    for call, sharded in batches:
        part = square_sum(call[1])
        if sharded:
            part = shards.summed_over_shards(part, shards.sharding(sharded[0]))
        total = part if total is None else total + part.to(total)
    assert total is not None
    return total


def _attach(call: Call, slot: int, scalar: Tensor) -> None:
    params, _, _, _, scalars, slots = call
    scalars.append(scalar.to(params[0].device))
    slots.append(slot)


def _check_group(group: dict[str, Any]) -> None:
    if group["differentiable"]:
        raise ValueError("differentiable=True cannot be fused; use torch.optim for it")
    limit = group["max_grad_norm"]
    if limit is not None and not limit > 0:
        raise ValueError(f"max_grad_norm must be positive or None, got {limit}")
    for param in group["params"]:
        trainable = param.requires_grad or param.grad is not None
        if trainable and (param.dtype not in _DTYPES or param.layout != torch.strided):
            raise ValueError(
                "parameters must be dense and floating (16 to 64 bits), complex64 or complex128, "
                f"got {param.dtype} with layout {param.layout}"
            )
