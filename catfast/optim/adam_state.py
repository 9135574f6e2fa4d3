"""The state that Adam keeps for a parameter, and how it follows that parameter."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from catfast.ops.library import NARROW_DTYPES
from catfast.ops.native import native

State = dict[str, Any]


def _like(param: Tensor, value: Tensor | None, dtype: torch.dtype, name: str) -> Tensor:
    if value is not None and value.shape != param.shape:
        raise ValueError(
            f"{name} has shape {tuple(value.shape)} but its parameter has {tuple(param.shape)}"
        )
    if value is not None and value.dtype == dtype and value.device == param.device:
        return value
    fresh = torch.empty_like(param, dtype=dtype)
    if type(fresh) is Tensor and fresh.is_cpu:
        native.prefer_huge_pages(fresh.data_ptr(), fresh.nbytes)  # fewer TLB misses in each step
    return fresh.zero_() if value is None else fresh.copy_(value)


@torch.no_grad()
def conform(state: State, param: Tensor, amsgrad: bool) -> None:
    """Creates what `state` lacks, and moves the rest to the device and dtype that `param` needs."""
    narrow = param.dtype in NARROW_DTYPES
    if "step" in state:
        state["step"] = torch.as_tensor(state["step"], dtype=torch.float32, device=param.device)
    else:
        state["step"] = torch.zeros((), dtype=torch.float32, device=param.device)
    moments = ["exp_avg", "exp_avg_sq"]
    if amsgrad or "max_exp_avg_sq" in state:
        moments.append("max_exp_avg_sq")
    for name in moments:
        state[name] = _like(param, state.get(name), torch.float32 if narrow else param.dtype, name)
    residual = state.pop("residual", None)
    if narrow:
        # torch's optimizers cast the residual to the parameter's dtype and leave it out of date.
        current = residual is not None and residual.dtype in (torch.int16, torch.int32)
        state["residual"] = _like(param, residual if current else None, torch.int16, "residual")


def for_saving(state: State) -> State:
    """The state in dtypes that every backend of torch.distributed can send; int16 is not one."""
    residual = state.get("residual")
    is_short = isinstance(residual, Tensor) and residual.dtype == torch.int16
    return {**state, "residual": state["residual"].int()} if is_short else state


@dataclass(frozen=True)
class Sealed:
    """Saved state, hidden so that torch does not cast it to the parameter's dtype."""

    state: State

    def open(self) -> State:
        return {
            name: value.detach().clone() if isinstance(value, Tensor) else value
            for name, value in self.state.items()
        }
