"""What a step leaves of its gradients' norm, and how the norm is read from that."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from catfast.ops.adam import GRAD_SQUARE_SUM, SQUARE_SUMS, widest
from catfast.optim import shards
from catfast.optim.adam_call import Batch, Place, attach


def added(parts: list[Tensor]) -> Tensor:
    return sum((part.to(parts[0]) for part in parts[1:]), parts[0])


def _zeros(device: torch.device) -> Tensor:
    return torch.zeros(SQUARE_SUMS, dtype=widest(device), device=device)


class LastNorm:
    """A step that clips has the total of the squares. In any other, each call leaves its parts."""

    def __init__(self) -> None:
        self.scale: Tensor | None = None  # of the stored gradients
        self._total: Tensor | None = None
        self._parts: dict[Place, Tensor] = {}
        self._has_stepped = False
        self._zero = shards.enclosing_zero()

    def enclosing_zero(self) -> Any:
        """The ZeroRedundancyOptimizer whose parameters the norm spans, or None."""
        return self._zero and self._zero()

    def expect(self, places: Iterable[Place]) -> None:
        """From now on a step has one call for each place. A CUDA graph may hold the old parts."""
        kept = self._parts
        self._parts = {at: kept[at] if at in kept else _zeros(at[0]) for at in places}
        self._has_stepped = True

    def attach(self, batches: list[Batch], total: Tensor | None) -> None:
        """Gives each call the total to clip by, or else the tensor for its parts."""
        self._total = total
        for index, parts in enumerate(self._parts.values()):
            if total is None:
                batches[index][0][2].append(parts)
            else:
                attach(batches[index][0], GRAD_SQUARE_SUM, total)

    def read(self, params: list[Tensor]) -> Tensor | None:
        if not self._has_stepped:
            return None
        norm = (self._sum_of_parts(params) if self._total is None else self._total).sqrt()
        if self.scale is not None:
            norm = norm / self.scale.to(norm).reshape(())
        is_wide = any(param.dtype in (torch.float64, torch.complex128) for param in params)
        return norm if is_wide else norm.float()

    def _sum_of_parts(self, params: list[Tensor]) -> Tensor:
        if any(map(shards.is_hidden_shard, params)):
            raise RuntimeError(
                "grad_norm cannot reach the other ranks' gradients under FullyShardedDataParallel; "
                "the model's clip_grad_norm_ returns their norm"
            )
        sums = [shards.summed_over_shards(part.sum(), at[1]) for at, part in self._parts.items()]
        total = added(sums or [_zeros(params[0].device if params else torch.device("cpu"))[0]])
        zero = self.enclosing_zero()
        return shards.summed_over_ranks(total, zero) if zero else total
