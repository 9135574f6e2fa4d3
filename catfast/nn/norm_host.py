"""A batch norm inside a fused module, as the tools that freeze, reset or replace one see it.

They look for a `BatchNorm2d`. The fused module cannot be one, since replacing it would drop its
other layers, so it has one as a child. Tensors and options stay with the host, so that parameters
and state dict keep the same names, and the child refers to them.
"""

import functools
from collections.abc import Iterator
from typing import Any

from torch import nn

from catfast.ops.private import ConvertsWithOwner, NormBase

_TENSORS = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")
_OPTIONS = ("num_features", "eps", "momentum", "affine", "track_running_stats", "training")
_SHARED = {*_TENSORS, *_OPTIONS}


class _Shared(ConvertsWithOwner):
    """Makes a kind of batch norm use its owner's tensors, options and mode."""

    kind: type[nn.Module]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.owner, name) if name in _SHARED else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _SHARED:
            return setattr(self.owner, name, value)
        super().__setattr__(name, value)

    def extra_repr(self) -> str:
        return "shared"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _blank, (self.kind,), self.__getstate__()

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        return nn.Module.parameters(self.owner, recurse=False)


@functools.cache
def _shared(kind: type) -> type[nn.Module]:
    return type(kind.__name__, (_Shared, kind), {"kind": kind})


def _blank(kind: type) -> nn.Module:
    return object.__new__(_shared(kind))


def _expect_no_count(_: nn.Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    """A batch norm adds this key to a state dict that does not give its version."""
    state.pop(f"{prefix}num_batches_tracked", None)


class NormHost(NormBase):
    """Has BatchNorm2d's arguments, attributes and state dict, whatever `norm` is replaced with."""

    norm: nn.Module
    is_plain_norm: bool
    """Whether `norm` computes what a BatchNorm2d does, and so need not be called."""

    def __init__(self, num_features: int, *args: Any, **kwargs: Any) -> None:
        super().__init__(num_features, *args, **kwargs)
        self._add_norm()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "norm"):  # pickled by 0.1.0
            self._add_norm()

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        # A tool that asks each module for its own must meet them once, and in a batch norm.
        return super().parameters() if recurse else iter(())

    def add_module(self, name: str, module: nn.Module | None) -> None:
        super().add_module(name, module)
        if name == "norm":
            self._adopt(self.norm)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "norm":
            self._adopt(self.norm)

    def _add_norm(self) -> None:
        norm = nn.BatchNorm2d(self.num_features, affine=False, track_running_stats=False)
        self._share_with(norm)
        self.norm = norm

    def _adopt(self, norm: nn.Module) -> None:
        shared = [each for each in norm.modules() if isinstance(each, _Shared)]
        for each in shared:  # the same one, a replica of it, or a wrapper around it
            vars(each)["owner"] = self
        if not shared:
            self._take_from(norm)
            self._share_with(norm)
        self.is_plain_norm = type(norm) is _shared(nn.BatchNorm2d)

    def _take_from(self, norm: nn.Module) -> None:
        for name in _OPTIONS:
            setattr(self, name, getattr(norm, name, getattr(self, name)))
        for name in _TENSORS:
            tensor = getattr(norm, name, None)
            if tensor is None and name == "num_batches_tracked":
                continue  # a frozen norm has none, and the key stays
            delattr(self, name)
            if isinstance(tensor, nn.Parameter):
                self.register_parameter(name, tensor)
            else:
                self.register_buffer(name, tensor)

    def _share_with(self, norm: nn.Module) -> None:
        for name in _SHARED:
            if hasattr(norm, name):
                delattr(norm, name)
        vars(norm)["owner"] = self  # not as a child
        kind: type = type(norm)
        norm.__class__ = _shared(kind)
        norm.register_load_state_dict_pre_hook(_expect_no_count)
