"""What turns features into logits: a network in torch or, where it can, NumPy alone."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from catfast.data.sparse import SparseRows
from catfast.errors import OnNotice
from catfast.models import Architecture


class Scorer(Protocol):
    architecture: Architecture

    @property
    def weights(self) -> dict[str, np.ndarray]: ...

    def logits(self, features: Any) -> np.ndarray: ...

    def evidence(self, features: Any, is_positive: np.ndarray) -> Any:
        """As `Model.evidence`. `SparseRows` give `SparseRows` with the same cells."""

    def move_to(self, device: object, notice: OnNotice) -> None: ...


@dataclass
class LinearScorer:
    """`lr` on plain features without torch, whose import takes longer than most tables."""

    architecture: Architecture
    weights: dict[str, np.ndarray]

    @staticmethod
    def can_run(architecture: Architecture) -> bool:
        return architecture == Architecture("lr", architecture.input_shape[:1])

    def __post_init__(self) -> None:
        (width,) = self.architecture.input_shape
        expected = {"linear.weight": (1, width), "linear.bias": (1,), "centre": (width,)}
        if {name: array.shape for name, array in self.weights.items()} != expected:
            raise ValueError("its weights do not fit its architecture")

    def logits(self, features: np.ndarray | SparseRows) -> np.ndarray:
        weight = self.weights["linear.weight"][0]
        offset = self.weights["linear.bias"][0] - (self.weights["centre"] * weight).sum(dtype=float)
        if isinstance(features, SparseRows):
            return (features.matrix @ weight).astype(float) + offset
        # einsum, because the threads of BLAS would spin beside those that read the file.
        return np.einsum("ij,j->i", features, weight).astype(float) + offset

    def evidence(self, features: np.ndarray | SparseRows, is_positive: np.ndarray) -> Any:
        weight, signs = self.weights["linear.weight"][0], np.where(is_positive, 1, -1)
        if isinstance(features, SparseRows):
            cells = features.matrix
            return features.with_values(cells.data * weight[cells.indices] * signs[features.rows()])
        return (features - self.weights["centre"]) * weight * signs[:, None]

    def move_to(self, device: object, notice: OnNotice) -> None:
        """It stays on the CPU."""


def restore_scorer(architecture: Architecture, weights: dict[str, np.ndarray]) -> Scorer:
    if LinearScorer.can_run(architecture):
        return LinearScorer(architecture, weights)
    from catfast.inference.network import NetworkScorer

    return NetworkScorer.restore(architecture, weights)
