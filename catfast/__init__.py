"""Fused sigmoid+BCE and Adam kernels for PyTorch, and a binary classifier built on them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from catfast.classifier import load
    from catfast.ops.info import build_info
    from catfast.training.run import fit

__all__ = ["build_info", "fit", "load"]

# Imported on first use, so that `--help` and `catfast.optim` load nothing they do not need.
_HOMES = {"build_info": "ops.info", "fit": "training.run", "load": "classifier"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'catfast' has no attribute {name!r}")
    return getattr(import_module(f"catfast.{_HOMES[name]}"), name)
