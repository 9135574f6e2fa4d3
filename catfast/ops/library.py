"""What each operator gets in Python: a fake kernel, and a way on where it has no kernel."""

import functools
import os
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from catfast.ops import cuda
from catfast.ops.private import compiled_call

LIBRARY = torch.library.Library("catfast", "FRAGMENT")
NARROW_DTYPES = (torch.bfloat16, torch.float16)

Operator = Callable[..., Any]


@functools.cache
def _give_notice(device_type: str) -> None:
    reason = cuda.cuda_problem() if device_type == "cuda" else f"it has none for {device_type}"
    if device_type == "cuda" and os.environ.get("CATFAST_REQUIRE_CUDA") == "1":
        raise RuntimeError(f"CATFAST_REQUIRE_CUDA=1 is set, but {reason}")
    warnings.warn(f"catfast runs plain PyTorch instead of its kernels: {reason}", stacklevel=2)


def has_kernels(tensor: Tensor) -> bool:
    """Whether the tensor's device has kernels. Warns once for each kind that has none."""
    if tensor.is_cpu or tensor.is_meta or (tensor.is_cuda and cuda.load_cuda_kernels()):
        return True
    _give_notice(tensor.device.type)
    return False


def _leading_tensor(arguments: tuple[Any, ...]) -> Tensor:
    """The first tensor argument, once all are seen to be dense and on one device."""
    listed = (each if isinstance(each, list) else [each] for each in arguments)
    tensors = [item for items in listed for item in items if isinstance(item, Tensor)]
    if not tensors:
        raise RuntimeError("the operator needs at least one tensor")
    if len(devices := {str(tensor.device) for tensor in tensors}) > 1:
        raise RuntimeError(f"all tensors must be on one device, got {', '.join(sorted(devices))}")
    if any(tensor.layout != torch.strided or tensor.is_quantized for tensor in tensors):
        raise RuntimeError("all tensors must be dense, got a sparse or quantized one")
    return tensors[0]


def operator(name: str, fake: Operator, plain: Operator | None = None) -> Operator:
    """Completes the compiled operator `name`, which autograd does not see, and returns it.

    `plain` runs on devices without kernels. Operators that have none are steered around such
    devices by their callers.
    """
    compiled: Operator = getattr(torch.ops.catfast, name).default

    def checked_fake(*arguments: Any) -> Any:
        _leading_tensor(arguments)
        return fake(*arguments)

    def without_kernel(*arguments: Any) -> Any:
        tensor = _leading_tensor(arguments)
        # The first call on a GPU arrives here, and asking loads the CUDA kernels.
        if has_kernels(tensor):
            return compiled(*arguments)
        if plain is None:
            raise RuntimeError(f"catfast::{name} has no kernel for {tensor.device}")
        return plain(*arguments)

    torch.library.register_fake(f"catfast::{name}", checked_fake, lib=LIBRARY)
    LIBRARY.impl(name, without_kernel, "CompositeExplicitAutograd")
    for key in ("Autograd", "ADInplaceOrView"):
        LIBRARY.impl(name, torch.library.fallthrough_kernel, key)
    return compiled_call(compiled)
