"""What turns features into logits: a network in torch or, where it can, NumPy alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from catfast.data.disk import blocks
from catfast.errors import OnNotice
from catfast.models import Architecture
from catfast.models.curves import ROWS_AT_ONCE, Shapes, bend, curve_shapes
from catfast.models.perceptron import contributions, member_logits, perceptron_shapes, relu
from catfast.models.rows import Table, read_columns, weighted, weighted_sums, with_columns


class Scorer(Protocol):
    architecture: Architecture

    @property
    def weights(self) -> dict[str, np.ndarray]: ...

    def logits(self, features: Any) -> np.ndarray: ...

    def evidence(self, features: Any, is_positive: np.ndarray) -> Any:
        """As `Model.evidence`. `SparseRows` give `SparseRows` with the same cells."""

    def move_to(self, device: object, notice: OnNotice) -> None: ...


@dataclass
class TableScorer:
    """A table's model runs without torch, whose import takes longer than most tables."""

    architecture: Architecture
    weights: dict[str, np.ndarray]

    def __post_init__(self) -> None:
        if {name: array.shape for name, array in self.weights.items()} != self.shapes():
            raise ValueError("its weights do not fit its architecture")
        columns, (width,) = self.weights.get("columns", np.arange(0)), self.architecture.input_shape
        if columns.dtype != np.int64 or not ((columns >= 0) & (columns < width)).all():
            raise ValueError("its curves do not fit its features")

    def shapes(self) -> Shapes:
        raise NotImplementedError

    def move_to(self, device: object, notice: OnNotice) -> None:
        """It stays on the CPU."""


class LinearScorer(TableScorer):
    def shapes(self) -> Shapes:
        (width,), bent = self.architecture.input_shape, self.architecture.widths
        shapes: Shapes = {"linear.weight": (1, width), "linear.bias": (1,), "centre": (width,)}
        return shapes | (curve_shapes(bent[0], 1) if bent else {})

    def logits(self, features: Table) -> np.ndarray:
        weight = self.weights["linear.weight"][0]
        offset = self.weights["linear.bias"][0] - (self.weights["centre"] * weight).sum(dtype=float)
        return weighted_sums(self._bent(features), weight).astype(float) + offset

    def evidence(self, features: Table, is_positive: np.ndarray) -> Table:
        weight = self.weights["linear.weight"][0]
        return weighted(self._bent(features), weight, np.where(is_positive, 1, -1))

    def _bent(self, features: Table) -> Table:
        return bend(self.weights, features) if self.architecture.widths else features


class PerceptronScorer(TableScorer):
    def shapes(self) -> Shapes:
        return perceptron_shapes(self.architecture)

    def logits(self, features: Table) -> np.ndarray:
        found = [member_logits(self.weights, values, relu) for values in self._blocks(features)]
        return np.concatenate(found, axis=1).mean(0, dtype=float)

    def evidence(self, features: Table, is_positive: np.ndarray) -> Table:
        signs = np.where(is_positive, 1, -1)
        found = [contributions(self.weights, values) for values in self._blocks(features)]
        effects, scores = np.concatenate(found, axis=1), self._scores(features)
        # Features share what the score does as they share the score.
        rates = np.divide(effects[-1], scores, out=np.zeros_like(scores), where=scores != 0)
        terms = weighted(features, self.weights["score_weight"], rates * signs)
        columns = self.weights["columns"]
        return with_columns(terms, columns, read_columns(terms, columns) + (effects[:-1] * signs).T)

    def _scores(self, features: Table) -> np.ndarray:
        return weighted_sums(features, self.weights["score_weight"])

    def _blocks(self, features: Table) -> Iterator[np.ndarray]:
        columns = read_columns(features, self.weights["columns"])
        for block in blocks(np.column_stack([columns, self._scores(features)]), ROWS_AT_ONCE):
            yield block.T.copy()


def restore_scorer(architecture: Architecture, weights: dict[str, np.ndarray]) -> Scorer:
    if scorer := table_scorer(architecture):
        return scorer(architecture, weights)
    from catfast.inference.network import NetworkScorer

    return NetworkScorer.restore(architecture, weights)


def table_scorer(architecture: Architecture) -> type[LinearScorer | PerceptronScorer] | None:
    """The class that runs this model in NumPy, if there is one."""
    kind, shape, widths = architecture.kind, architecture.input_shape, architecture.widths
    if architecture != Architecture(kind, shape[:1], widths):
        return None
    return LinearScorer if kind == "lr" else PerceptronScorer if kind == "mlp" else None
