"""torch's Optimizer without the costs that a fused step would otherwise be lost in."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_compiling
from torch.optim import Optimizer

from catfast.ops.private import is_profiling, is_step_watched, never_compiled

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
        """Takes one step, after calling `closure` if there is one; returns what that returned."""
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
    @never_compiled
    def _update_uncompiled(self) -> None:
        self._update()

    # torch's wrapper runs the hooks and marks the profile. It takes longer than a small step, so
    # it is used only when somebody is watching.
    _watched_step = Optimizer.profile_hook_step(_step)

    @functools.wraps(_step, assigned=["__doc__"])
    def step(self, *args: Any, **kwargs: Any) -> Any:  # hooks see the arguments as they were given
        # torch has already wrapped the step of a subclass that overrides this one.
        if is_step_watched(self) and type(self).step is LeanOptimizer.step:
            return self._watched_step(*args, **kwargs)
        return self._step(*args, **kwargs)

    step.hooked = True  # type: ignore[attr-defined]  # tells torch not to wrap it

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none or is_profiling():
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
