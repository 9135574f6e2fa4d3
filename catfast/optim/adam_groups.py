"""Adam's parameter groups: the keys that catfast adds to torch's, and what it refuses."""

from typing import Any

import torch

from catfast.ops.library import NARROW_DTYPES
from catfast.optim import shards

Group = dict[str, Any]

_CODED_DTYPES = (torch.float32, *NARROW_DTYPES)
_DTYPES = (*_CODED_DTYPES, torch.float64, torch.complex64, torch.complex128)


def is_coded(group: Group) -> bool:
    """Whether the group's moments are kept in 8 bits."""
    return group.get("state_bits") == 8


def for_loading(saved: Group, own: Group) -> Group:
    """The saved group, as the optimizer that now has `own` in its place will take it."""
    group = {key: v for key, v in saved.items() if key not in ("max_grad_norm", "state_bits")}
    # A run that was saved without a limit does not switch this one's off.
    limit = saved.get("max_grad_norm") or own.get("max_grad_norm")
    if limit is not None or "max_grad_norm" in own:
        group["max_grad_norm"] = limit
    if "state_bits" in own:
        group["state_bits"] = own["state_bits"]
    return group


def check_group(group: Group) -> None:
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
    if group.get("state_bits", 32) not in (8, 32):
        raise ValueError(f"state_bits must be 8 or 32, got {group['state_bits']!r}")
    if is_coded(group) and group["amsgrad"]:
        raise ValueError("amsgrad=True needs state_bits=32: its maximum would keep rounding errors")
    if is_coded(group) and any(map(shards.is_hidden_shard, group["params"])):
        raise ValueError(
            "FullyShardedDataParallel cannot gather the state of state_bits=8; use fully_shard"
        )
    for param in group["params"]:
        if not param.requires_grad and param.grad is None:
            continue
        if param.dtype not in _DTYPES or param.layout != torch.strided:
            raise ValueError(
                "parameters must be dense and floating (16 to 64 bits), complex64 or complex128, "
                f"got {param.dtype} with layout {param.layout}"
            )
        if is_coded(group) and param.dtype not in _CODED_DTYPES:
            raise ValueError(
                f"state_bits=8 takes float32, bfloat16 and float16 parameters, got {param.dtype}; "
                "put the others in a group with state_bits=32"
            )
