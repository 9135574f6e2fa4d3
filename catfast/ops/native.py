"""Loads the compiled module, which registers the operators and their CPU kernels."""

import os

import torch

OLDEST_TORCH = "2.10"

# A development build such as 2.10.0a0 counts as its release.
if tuple(map(int, torch.__version__.split(".")[:2])) < tuple(map(int, OLDEST_TORCH.split("."))):
    raise ImportError(
        f"catfast needs torch {OLDEST_TORCH} or later, but this is torch {torch.__version__}; "
        "upgrade it with `pip install --upgrade torch`"
    )

try:
    import catfast_native as native
except ModuleNotFoundError as error:
    raise ImportError(
        "catfast's kernels are not built in this environment; run `pip install .` in the checkout"
    ) from error

if forced := os.environ.get("CATFAST_CPU_ISA"):
    try:
        native.set_isa(forced)
    except ValueError as error:
        raise ImportError(f"CATFAST_CPU_ISA: {error}") from None

__all__ = ["native"]
