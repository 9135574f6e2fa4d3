"""The processes that torchrun starts. Outside `joined`, there is one and nothing is sent."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import torch
from torch import distributed

from catfast.errors import CatfastError
from catfast.ops.private import import_compiler

_rank, _count = 0, 1


def is_first() -> bool:
    return _rank == 0


def count() -> int:
    return _count


@contextmanager
def joined(device: torch.device) -> Iterator[torch.device]:
    """Join the other ranks, and give this rank's own device."""
    global _rank, _count
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        if device.index >= torch.cuda.device_count():
            raise CatfastError(
                f"There are more ranks than this machine's {torch.cuda.device_count()} GPUs. "
                "Lower --nproc-per-node, or use --device cpu."
            )
        torch.cuda.set_device(device)
    # While anything refers to the group its threads live on, and one that is still busy when Python
    # exits aborts the process. DistributedDataParallel imports these, whose default arguments
    # would keep a group that exists by then.
    import_compiler()
    import_module("torch.distributed.nn")
    distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    _rank, _count = distributed.get_rank(), distributed.get_world_size()
    try:
        yield device
    finally:
        _rank, _count = 0, 1
        gc.collect()  # A finished DistributedDataParallel may linger in a cycle.
        distributed.destroy_process_group()


def own_share(total: int) -> slice:
    """This rank's part of so many rows. The parts differ by one row at most."""
    return slice(total * _rank // _count, total * (_rank + 1) // _count)


def mean(value: float) -> float:
    if _count == 1:
        return value
    total = torch.tensor(value, dtype=torch.float64)
    distributed.all_reduce(total)
    return total.item() / _count


def anyone(wish: bool) -> bool:
    return mean(wish) > 0


def gathered[T](value: T) -> list[T]:
    """Every rank's value, in order."""
    if _count == 1:
        return [value]
    values: list[Any] = [None] * _count
    distributed.all_gather_object(values, value)
    return values


def in_shares[T](work: Callable[[Any], T], rows: Any) -> list[T]:
    """`work` on each rank's share of the rows, so that each row is done once."""
    if _count == 1 or len(rows) < _count:
        return [work(rows)]
    return gathered(work(rows[own_share(len(rows))]))


def by_first[T](work: Callable[[], T]) -> T:
    """Do `work` on the first rank alone. All ranks get its result, or its CatfastError."""
    outcome: Any = None
    if is_first():
        try:
            outcome = work()
        except CatfastError as error:
            outcome = error
    outcome = gathered(outcome)[0]
    if isinstance(outcome, CatfastError):
        raise outcome
    return outcome


def share_buffers(module: torch.nn.Module) -> None:
    """Give every rank the first one's batch norm statistics."""
    for buffer in module.buffers() if _count > 1 else ():
        distributed.broadcast(buffer, 0)
