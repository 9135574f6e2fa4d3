"""DTensors, as FSDP2 makes them: each rank updates its own shard.

`torch.distributed.tensor` is slow to import, and is only imported once a DTensor has been met.
"""

from typing import Any

from torch import Tensor


def sharding(tensor: Any) -> Any:
    """How the tensor is spread over the ranks; None for an ordinary one."""
    return (tensor.device_mesh, tensor.placements) if hasattr(type(tensor), "to_local") else None


def local(tensors: list[Any]) -> list[Tensor]:
    """This rank's shards, sharing the tensors' memory."""
    return [tensor._local_tensor if sharding(tensor) else tensor for tensor in tensors]


def placed_like(grads: list[Any], spread: Any) -> list[Tensor]:
    """The gradients, spread as their parameters are; a partial sum is completed."""
    return [grad if sharding(grad) == spread else grad.redistribute(*spread) for grad in grads]


def summed_over_shards(value: Tensor, spread: Any) -> Tensor:
    """The sum of each shard's `value`, with replicas of a shard counted once."""
    from torch.distributed.tensor import DTensor, Partial

    mesh, placements = spread
    partial = [each if each.is_replicate() else Partial() for each in placements]
    return DTensor.from_local(value, mesh, partial).full_tensor()
