"""The state that Adam keeps for a parameter, and how it follows that parameter."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from catfast.ops import adam_8bit
from catfast.ops.library import NARROW_DTYPES
from catfast.ops.native import native
from catfast.optim import shards
from catfast.optim.adam_groups import Group, is_coded

State = dict[str, Any]

_MOMENTS = ("exp_avg", "exp_avg_sq")


def _on_huge_pages(fresh: Tensor) -> Tensor:
    if type(fresh) is Tensor and fresh.is_cpu:
        native.prefer_huge_pages(fresh.data_ptr(), fresh.nbytes)  # fewer TLB misses in each step
    return fresh


def _require_shape(name: str, value: Tensor, shape: Sequence[int]) -> None:
    if value.shape != shape:
        raise ValueError(
            f"{name} has shape {tuple(value.shape)} but its parameter needs {tuple(shape)}"
        )


def _like(param: Tensor, value: Tensor | None, dtype: torch.dtype, name: str) -> Tensor:
    if value is not None:
        _require_shape(name, value, param.shape)
        if value.dtype == dtype and value.device == param.device:
            return value
    fresh = _on_huge_pages(torch.empty_like(param, dtype=dtype))
    return fresh.zero_() if value is None else fresh.copy_(value.detach())


def conform_moments(state: State, param: Tensor, names: Sequence[str] = _MOMENTS) -> None:
    dtype = torch.float32 if param.dtype in NARROW_DTYPES else param.dtype
    for name in names:
        state[name] = _like(param, state.get(name), dtype, name)


def _has_codes(state: State) -> bool:
    return getattr(state.get("exp_avg"), "dtype", None) == torch.uint8


def _codes(state: State, shard: Tensor) -> list[Tensor]:
    for name in _MOMENTS:
        _require_shape(f"{name} in 8 bits", state[name], (adam_8bit.byte_count(shard),))
    return [state[name].to(shard.device).contiguous() for name in _MOMENTS]


def _decoded(state: State, param: Tensor, dtype: torch.dtype) -> State:
    """The 8-bit moments as tensors like the parameter."""
    (shard,) = shards.local([param])
    first, second = _codes(state, shard)
    order = adam_8bit.stored_order(first, shard)
    if sorted(order) != list(range(shard.dim())):
        raise ValueError(f"exp_avg in 8 bits is not that of a parameter of {shard.dim()} axes")
    moments = [torch.empty_like(param, dtype=dtype) for _ in _MOMENTS]
    values = adam_8bit.decode(first, second, shard, order)
    for moment, value in zip(shards.local(moments), values, strict=True):
        moment.copy_(value)
    return dict(zip(_MOMENTS, moments, strict=True))


def _conform_codes(state: State, param: Tensor, is_in_order: bool) -> None:
    (shard,) = shards.local([param])
    order = adam_8bit.memory_order(shard)
    if _has_codes(state):
        codes = _codes(state, shard)
        if is_in_order or shard.is_meta or adam_8bit.stored_order(codes[0], shard) == order:
            return state.update(zip(_MOMENTS, codes, strict=True))
        state.update(_decoded(state, param, torch.float32))
    size = adam_8bit.byte_count(shard)
    fresh = (torch.empty(size, dtype=torch.uint8, device=shard.device) for _ in _MOMENTS)
    codes = [adam_8bit.zeros(_on_huge_pages(moment), shard) for moment in fresh]
    if "exp_avg" in state:
        moments = [_like(param, state.get(name), torch.float32, name) for name in _MOMENTS]
        adam_8bit.encode(shards.local(moments), codes, order)
    state.update(zip(_MOMENTS, codes, strict=True))


@torch.no_grad()
def conform(state: State, param: Tensor, group: Group, is_in_order: bool = False) -> None:
    """Creates what `state` lacks, and moves the rest to the device and form that `param` needs.

    `is_in_order` says that 8-bit moments are known to follow the parameter's layout, which spares
    a wait for the device.
    """
    if "step" in state:
        state["step"] = torch.as_tensor(state["step"], dtype=torch.float32, device=param.device)
    else:
        state["step"] = torch.zeros((), dtype=torch.float32, device=param.device)
    residual = state.pop("residual", None)
    if is_coded(group):
        state.pop("max_exp_avg_sq", None)
        return _conform_codes(state, param, is_in_order)
    if _has_codes(state):
        state.update(_decoded(state, param, torch.float32))
    has_peak = group["amsgrad"] or "max_exp_avg_sq" in state
    conform_moments(state, param, (*_MOMENTS, "max_exp_avg_sq") if has_peak else _MOMENTS)
    if param.dtype in NARROW_DTYPES:
        # torch's optimizers cast the residual to the parameter's dtype and leave it out of date.
        current = residual is not None and residual.dtype in (torch.int16, torch.int32)
        state["residual"] = _like(param, residual if current else None, torch.int16, "residual")


@torch.no_grad()
def for_saving(state: State, param: Tensor) -> State:
    """The state in a form that torch.distributed can send and shard anew."""
    if _has_codes(state) and shards.sharding(param):
        return state | _decoded(state, param, torch.bfloat16)
    residual = state.get("residual")
    is_short = isinstance(residual, Tensor) and residual.dtype == torch.int16
    return {**state, "residual": state["residual"].int()} if is_short else state


@dataclass(frozen=True)
class _Sealed:
    state: State


def sealed(saved: dict[str, Any]) -> dict[str, Any]:
    """A state dict whose tensors are hidden, so that torch does not cast them as it loads."""
    known = {index for group in saved["param_groups"] for index in group["params"]}
    state = {key: _Sealed(v) if key in known else v for key, v in saved["state"].items()}
    return {**saved, "state": state}


def opened(loading: dict[str, Any]) -> Iterator[tuple[Group, Tensor, State]]:
    """Replaces each sealed state in the argument of `__setstate__` with a copy, and yields that."""
    for group in loading["param_groups"]:
        for param in group["params"]:
            if isinstance(saved := loading["state"].get(param), _Sealed):
                loading["state"][param] = state = {
                    name: value.detach().clone() if isinstance(value, Tensor) else value
                    for name, value in saved.state.items()
                }
                if state:
                    yield group, param, state
