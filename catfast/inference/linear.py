"""Running a table's model. It needs no torch, whose import takes longer than most tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class LinearScorer:
    """Takes the saved form of `catfast.models.logistic.Logistic`."""

    architecture: dict[str, Any]
    weights: dict[str, np.ndarray]

    def __post_init__(self) -> None:
        (width,) = self.architecture["input_shape"]
        expected = {"linear.weight": (1, width), "linear.bias": (1,), "centre": (width,)}
        if {name: array.shape for name, array in self.weights.items()} != expected:
            raise ValueError("its weights do not fit its architecture")

    def logits(self, features: np.ndarray) -> np.ndarray:
        weight = self.weights["linear.weight"][0]
        offset = self.weights["linear.bias"][0] - (self.weights["centre"] * weight).sum(dtype=float)
        # einsum, because the threads of BLAS would spin beside those that read the file.
        return np.einsum("ij,j->i", features, weight).astype(float) + offset
