"""Arithmetic on a table's features, whether dense or sparse. Imports no torch."""

import numpy as np

from catfast.data.sparse import SparseRows

Table = np.ndarray | SparseRows


def weighted_sums(rows: Table, weight: np.ndarray) -> np.ndarray:
    if isinstance(rows, SparseRows):
        return rows.matrix @ weight
    # einsum, because the threads of BLAS would spin beside those that read the file.
    return np.einsum("ij,j->i", rows, weight)


def weighted(rows: Table, weight: np.ndarray, factors: np.ndarray) -> Table:
    """Each cell times its column's weight and its row's factor."""
    if isinstance(rows, SparseRows):
        cells = rows.matrix
        return rows.with_values(cells.data * weight[cells.indices] * factors[rows.rows()])
    return rows * weight * factors[:, None]


def read_columns(rows: Table, columns: np.ndarray) -> np.ndarray:
    if isinstance(rows, SparseRows):
        return rows.matrix[:, columns].toarray()
    return rows.take(columns, axis=1)


def with_columns(rows: Table, columns: np.ndarray, values: np.ndarray) -> Table:
    """A copy with other values in these columns. Sparse rows keep the cells that they have."""
    if isinstance(rows, np.ndarray):
        changed = rows.copy()
        changed[:, columns] = values
        return changed
    places = np.full(rows.shape[1], -1, np.int32)
    places[columns] = np.arange(len(columns))
    found, changed = places[rows.matrix.indices], rows.matrix.data.copy()
    cells = np.flatnonzero(found >= 0)
    changed[cells] = values[np.searchsorted(rows.matrix.indptr, cells, "right") - 1, found[cells]]
    return rows.with_values(changed)
