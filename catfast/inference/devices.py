"""From the device that the user asks for to one that works."""

import os

import torch

from catfast.errors import CatfastError, OnNotice
from catfast.inference.options import DEVICE
from catfast.ops.cuda import cuda_problem, torch_problem


def choose_device(wanted: str, notice: OnNotice) -> torch.device:
    DEVICE.check("device", wanted)
    if wanted == "cpu":
        return torch.device("cpu")
    index = int(wanted.partition(":")[2] or 0)
    unusable = torch_problem(index)
    problem = (unusable or cuda_problem() or "").rstrip(".")
    if problem and os.environ.get("CATFAST_REQUIRE_CUDA") == "1":
        raise CatfastError(f"CATFAST_REQUIRE_CUDA is set, but CUDA cannot be used: {problem}.")
    if not unusable:
        # Without our kernels the GPU still runs the convolutions, and the operators say so.
        return torch.device("cuda", index)
    if wanted != "auto" or torch.cuda.is_available():
        notice(f"Using the CPU, because CUDA cannot be used: {problem}.")
    return torch.device("cpu")
