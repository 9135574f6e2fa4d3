"""From the device that the user asks for to one that works."""

import os
import re
from collections.abc import Callable

import torch

from catfast.errors import CatfastError
from catfast.ops.info import cuda_problem


def choose_device(wanted: str, notify: Callable[[str], None]) -> torch.device:
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", wanted)
    if not match:
        raise CatfastError(f"--device must be auto, cpu, cuda or cuda:N, not {wanted!r}.")
    if wanted == "cpu":
        return torch.device("cpu")
    index = int(match[1] or 0)
    problem = cuda_problem()
    if problem is None and index >= torch.cuda.device_count():
        problem = f"there is no GPU {index}; the last is cuda:{torch.cuda.device_count() - 1}"
    if problem is None:
        return torch.device("cuda", index)
    problem = problem.rstrip(".")
    if os.environ.get("CATFAST_REQUIRE_CUDA") == "1":
        raise CatfastError(f"CATFAST_REQUIRE_CUDA is set, but CUDA cannot be used: {problem}.")
    if torch.cuda.is_available() and index < torch.cuda.device_count():
        # The GPU still runs the convolutions; the operators say that they use plain PyTorch.
        return torch.device("cuda", index)
    if wanted != "auto":
        notify(f"Using the CPU, because CUDA cannot be used: {problem}.")
    return torch.device("cpu")
