"""Fused sigmoid+BCE and Adam kernels for PyTorch, and a binary classifier built on them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from catfast import errors, estimators, models, nn, optim
    from catfast.inference.classifier import load
    from catfast.ops.info import build_info
    from catfast.runs.fit import fit

__all__ = ["build_info", "errors", "estimators", "fit", "load", "models", "nn", "optim"]

_FUNCTIONS = {"build_info": "ops.info", "fit": "runs.fit", "load": "inference.classifier"}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `--help` and `catfast.optim` load nothing they do not need."""
    if name not in __all__:
        raise AttributeError(f"module 'catfast' has no attribute {name!r}")
    module = import_module(f"catfast.{_FUNCTIONS.get(name, name)}")
    return getattr(module, name) if name in _FUNCTIONS else module
