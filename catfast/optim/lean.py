"""torch's Optimizer without the costs that a fused step would otherwise be lost in."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import profiler
from torch.compiler import is_compiling
from torch.optim.optimizer import (
    Optimizer,
    _global_optimizer_post_hooks,
    _global_optimizer_pre_hooks,
)

# torch wraps these in a guard whose first use imports its compiler, which takes over a second.
_add_param_group = inspect.unwrap(Optimizer.add_param_group)
_load_state_dict = inspect.unwrap(Optimizer.load_state_dict)
_state_dict = inspect.unwrap(Optimizer.state_dict)
_zero_grad = inspect.unwrap(Optimizer.zero_grad)


class LeanOptimizer(Optimizer):
    """Subclasses implement `_update`, which changes the parameters."""

    def _update(self) -> None:
        raise NotImplementedError

    def _step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        if is_compiling():
            self._update_uncompiled()
        else:
            self._update()
        return loss

    # A compiler has nothing left to fuse, and would compile again for each new learning rate.
    @torch._disable_dynamo
    def _update_uncompiled(self) -> None:
        self._update()

    # torch's wrapper runs the hooks and marks the profile. It takes longer than a small step, so
    # it is used only when somebody is watching.
    _watched_step = Optimizer.profile_hook_step(_step)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Takes one step, after calling `closure` if there is one; returns what that returned."""
        watched = (
            self._optimizer_step_pre_hooks
            or self._optimizer_step_post_hooks
            or _global_optimizer_pre_hooks
            or _global_optimizer_post_hooks
            or profiler._is_profiler_enabled
        )
        # torch has already wrapped the step of a subclass that overrides this one.
        if watched and type(self).step is LeanOptimizer.step:
            return self._watched_step() if closure is None else self._watched_step(closure)
        return self._step(closure)

    step.hooked = True  # type: ignore[attr-defined]  # tells torch not to wrap it

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none or profiler._is_profiler_enabled:
            return _zero_grad(self, set_to_none)
        for group in self.param_groups:
            for param in group["params"]:
                param.grad = None

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        _add_param_group(self, param_group)

    def state_dict(self) -> dict[str, Any]:
        return _state_dict(self)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        _load_state_dict(self, state_dict)
