"""Parameters that are shared out among ranks: by FSDP2, the first FSDP, or ZeRO.

`torch.distributed.tensor` is slow to import, and is only imported once a DTensor has been met.
"""

import inspect
import sys
import weakref
from typing import Any

from torch import Tensor, distributed

from catfast.ops.private import is_flattened_by_fsdp, local_shard


def sharding(tensor: Any) -> Any:
    """How the tensor is spread over the ranks; None for an ordinary one."""
    return (tensor.device_mesh, tensor.placements) if hasattr(type(tensor), "to_local") else None


def local(tensors: list[Any]) -> list[Tensor]:
    """This rank's shards, sharing the tensors' memory."""
    return [local_shard(tensor) if sharding(tensor) else tensor for tensor in tensors]


def placed_like(grads: list[Any], spread: Any) -> list[Tensor]:
    """The gradients, spread as their parameters are; a partial sum is completed."""
    return [grad if sharding(grad) == spread else grad.redistribute(*spread) for grad in grads]


def summed_over_shards(value: Tensor, spread: Any) -> Tensor:
    """The sum of each shard's `value`, with replicas of a shard counted once."""
    if not spread:
        return value
    from torch.distributed.tensor import DTensor, Partial

    mesh, placements = spread
    partial = [each if each.is_replicate() else Partial() for each in placements]
    return DTensor.from_local(value, mesh, partial).full_tensor()


def summed_over_ranks(value: Tensor, zero: Any) -> Tensor:
    """The sum of `value`, which it overwrites, over the ranks of a ZeroRedundancyOptimizer."""
    distributed.all_reduce(value, group=zero.process_group)
    return value


def is_hidden_shard(param: Tensor) -> bool:
    """Whether this may be a rank's part of a parameter, with no way to reach the other parts."""
    return is_flattened_by_fsdp(param) and distributed.get_world_size() > 1


def enclosing_zero() -> "weakref.ref[Any] | None":
    """The ZeroRedundancyOptimizer that is now making an optimizer for this rank's parameters.

    It marks neither them nor that optimizer, so only the call stack shows it.
    """
    module = sys.modules.get("torch.distributed.optim")
    frame = inspect.currentframe() if module else None
    while frame and module:
        if frame.f_globals.get("__name__") == module.ZeroRedundancyOptimizer.__module__:
            caller = frame.f_locals.get("self")
            if isinstance(caller, module.ZeroRedundancyOptimizer):
                return weakref.ref(caller)
        frame = frame.f_back
    return None
