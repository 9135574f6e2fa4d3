"""What a sample of a table's training rows says about each column, before any model is fitted."""

from typing import NamedTuple

import numpy as np

from catfast.data.protocol import Role
from catfast.models.base import TensorData, as_arrays
from catfast.models.curves import PIECES
from catfast.models.rows import read_columns

_CELLS_OF_A_CLASS, _ROWS_OF_A_CLASS = 2**22, (1000, 16_000)
_BINS = 8


class Survey(NamedTuple):
    """Of the dense columns that say most about the label, in the table's order."""

    columns: np.ndarray
    values: np.ndarray
    """Columns by rows of the sample."""
    labels: np.ndarray
    relevance: np.ndarray
    """A standard score, if the column says nothing. It sees no interactions."""

    def knots(self) -> np.ndarray:
        """At each column's quantiles. Those to spare repeat the last one."""
        knots = np.empty((len(self.values), PIECES + 1), np.float32)
        for own, values in zip(knots, self.values, strict=True):
            found, mass = np.unique(values, return_counts=True)
            if len(found) > len(own):
                for _ in range(2):  # A common value, such as 0, needs only one knot.
                    mass = mass.clip(max=mass.sum() / PIECES)
                inner = np.searchsorted(mass.cumsum(), np.arange(PIECES) * mass.sum() / PIECES)
                found = np.union1d(found[inner], found[-1:])
            own[:], own[: len(found)] = found[-1], found
        return knots


def dense_width(data: TensorData) -> int:
    """The features from there on are terms of a text, or categories among many."""
    if data.roles is None:
        return data.input_shape[0]
    return int(np.count_nonzero(data.roles < Role.CATEGORY))


def survey(train: TensorData, most_columns: int) -> Survey:
    width, labels = dense_width(train), train.labels.numpy().astype(np.intp)
    # Leaving out rows of one class changes the log odds of all rows by the same amount.
    count = np.clip(_CELLS_OF_A_CLASS // max(1, width), *_ROWS_OF_A_CLASS)
    order = np.random.default_rng(0).permutation(len(labels))
    rows = np.sort(np.concatenate([order[labels[order] == label][:count] for label in (0, 1)]))
    values = read_columns(as_arrays(train.inputs)[rows], np.arange(width)).T.copy()
    relevance = _relevance(values, labels[rows])
    best = np.sort(np.argsort(-relevance, kind="stable")[:most_columns])
    return Survey(best, values[best], labels[rows], relevance[best])


def _relevance(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The stronger of two tests: for a trend, and for any difference between bins."""
    count = len(labels)
    surprises = ((labels - labels.mean()) / labels.std()).astype(np.float32)
    trend = np.einsum("cn,n->c", values, surprises) ** 2 / (count * values.var(1) + 1e-9)
    edges = np.sort(values)[:, np.arange(_BINS) * count // _BINS]
    sizes, sums = np.zeros((2, _BINS + 2, len(values)))
    sizes[0] = count
    for index, edge in enumerate(edges.T, 1):
        above = values > edge[:, None]
        sizes[index], sums[index] = above.sum(1), np.einsum("cn,n->c", above, surprises)
    sizes, sums = -np.diff(sizes, axis=0), np.diff(sums, axis=0)
    spread = (sums**2 / sizes.clip(min=1)).sum(0)
    freedom = np.count_nonzero(sizes, axis=0) - 1
    return np.maximum(_standard_score(trend, 1), _standard_score(spread, freedom.clip(min=1)))


def _standard_score(chi_square: np.ndarray, freedom: np.ndarray | int) -> np.ndarray:
    """Wilson and Hilferty's approximation."""
    variance = 2 / (9 * freedom)
    return (np.cbrt(chi_square / freedom) - 1 + variance) / np.sqrt(variance)
