"""What the trainer does differently on each device."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from catfast.ops.info import cuda_problem


def can_replay(device: torch.device) -> bool:
    """Whether a step can be a CUDA graph. Only the fused kernels promise never to synchronise."""
    return device.type == "cuda" and cuda_problem() is None


def has_bfloat16(device: torch.device) -> bool:
    """Whether training gains from bfloat16. On a CPU the float32 kernels are faster."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def place(data: Tensor, device: torch.device) -> Tensor:
    """The data on the device if it leaves half of the free memory for training; else unmoved."""
    fits = device.type != "cuda" or data.nbytes < torch.cuda.mem_get_info(device)[0] // 2
    return data.to(device) if fits else data


@contextmanager
def training_on(device: torch.device, seed: int) -> Iterator[None]:
    """Make a run repeatable, and leave the caller's random state and settings as they were."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.random.fork_rng(devices=[]))
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            # Not `cudnn.flags`, which also resets the user's choice of float32 precision.
            for flag, value in (("deterministic", True), ("benchmark", False)):
                cudnn = torch.backends.cudnn
                stack.callback(setattr, cudnn, flag, getattr(cudnn, flag))
                setattr(cudnn, flag, value)
        else:
            _keep_freed_memory()
        yield


def _keep_freed_memory() -> None:
    # glibc hands large freed blocks back to the system, so every step would fault its
    # activations in again. Freeing one block of nearly 32 MiB raises that threshold (mallopt(3)).
    torch.empty(31 * 2**20, dtype=torch.uint8)
