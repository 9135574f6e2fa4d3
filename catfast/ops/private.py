"""Every private name of torch's that catfast uses. tests/kernels/test_private.py checks each."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch._C import _increment_version as increment_version
from torch._C import _is_any_autocast_enabled as is_any_autocast_enabled
from torch._C._functorch import is_legacy_batchedtensor as is_batched_gradient
from torch.autograd import forward_ad, profiler
from torch.compiler import is_compiling
from torch.fx._symbolic_trace import is_fx_symbolic_tracing
from torch.nn.modules.batchnorm import _NormBase as NormBase
from torch.optim.optimizer import (
    Optimizer,
    _global_optimizer_post_hooks,
    _global_optimizer_pre_hooks,
)

__all__ = ["NormBase", "increment_version", "is_any_autocast_enabled", "is_batched_gradient"]

# Unlike torch.compiler.disable, it does not import the compiler until it is called.
never_compiled = torch._disable_dynamo


def compiled_call(overload: Any) -> Callable[..., Any]:
    """The operator without the Python method around it, which adds half a microsecond."""
    return overload._op


def is_transformed() -> bool:
    """Whether torch.func or forward-mode AD is at work."""
    return _are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_traced() -> bool:
    """Whether torch.jit.trace or torch.fx is recording."""
    return not is_compiling() and (_is_tracing() or is_fx_symbolic_tracing())


def is_plainly_eager() -> bool:
    """Whether operations on real tensors are neither transformed nor traced. It is quick."""
    return not (
        _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or _is_tracing()
        or (_len_torch_dispatch_stack() and is_fx_symbolic_tracing())
    )


def is_exporting() -> bool:
    # Where the flag exists, as in torch 2.10, the function may also be true under torch.compile.
    if hasattr(torch.compiler, "_is_exporting_flag"):
        return torch.compiler._is_exporting_flag
    return torch.compiler.is_exporting()


def is_profiling() -> bool:
    return profiler._is_profiler_enabled


def is_step_watched(optimizer: Optimizer) -> bool:
    """Whether a hook or the profiler waits for the optimizer's step."""
    return bool(
        optimizer._optimizer_step_pre_hooks
        or optimizer._optimizer_step_post_hooks
        or _global_optimizer_pre_hooks
        or _global_optimizer_post_hooks
        or profiler._is_profiler_enabled
    )


def has_hooks(*modules: nn.Module) -> bool:
    return any(m._forward_hooks or m._forward_pre_hooks or m._backward_hooks for m in modules)


def local_shard(tensor: Any) -> Tensor:
    """This rank's part of a DTensor. `to_local` may give a new view at each call."""
    return tensor._local_tensor


def sparse_parts(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """A COO tensor's indices and values. The public methods refuse one with repeated indices."""
    return tensor._indices(), tensor._values()


def assert_on_device(condition: Tensor, message: str) -> None:
    """Fails without waiting for the device: on a GPU, the error arrives with a later call."""
    torch._assert_async(condition, message)


def is_flattened_by_fsdp(param: Tensor) -> bool:
    """Whether the first FSDP manages the parameter, which then looks like any other."""
    return getattr(param, "_fsdp_flattened", False)


class ConvertsWithOwner(nn.Module):
    """`to`, `float` and their kin convert the tensors of `owner`."""

    owner: nn.Module

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        self.owner._apply(fn, recurse=False)
        return self


def cpu_has_bfloat16() -> bool:
    """Whether the processor computes in bfloat16 itself, and oneDNN uses that."""
    return (
        torch.cpu._is_avx512_bf16_supported()
        and torch.backends.mkldnn.is_available()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def import_compiler() -> None:
    import torch._dynamo  # noqa: F401
