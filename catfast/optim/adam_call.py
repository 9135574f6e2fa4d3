"""The arguments of Adam's operator, put together from an optimizer's groups and state."""

from typing import Any

import torch
from torch import Tensor

from catfast.ops.adam import COLUMNS
from catfast.optim import shards

# A device and a sharding. One call serves each.
Place = tuple[torch.device, Any]
# params, grads, state, groups, scalars, slots
Call = tuple[list[Tensor], list[Tensor], list[Tensor], list[Any], list[Tensor], list[int]]
# A call, and the DTensors whose shards are its parameters, if they are.
Batch = tuple[Call, list[Tensor] | None]


def attach(call: Call, slot: int, scalar: Tensor) -> None:
    params, _, _, _, scalars, slots = call
    scalars.append(scalar.to(params[0].device))
    slots.append(slot)


def resolve_tensors(call: Call) -> None:
    """Each lr and beta becomes a number, or stays on its device to be read when the step runs."""
    rows = call[3]
    for row in range(0, len(rows), COLUMNS):
        for slot in range(row + 1, row + 4):
            if isinstance(rows[slot], Tensor) and not rows[slot].is_cpu:
                attach(call, slot, rows[slot])
                rows[slot] = 0
            rows[slot] = float(rows[slot])


def on_this_rank(call: Call) -> Batch:
    params, grads, state, rows, scalars, slots = call
    if not (spread := shards.sharding(params[0])):
        return call, None
    grads = shards.local(shards.placed_like(grads, spread))
    own = shards.local(params), grads, shards.local(state), rows, shards.local(scalars), slots
    return own, params
