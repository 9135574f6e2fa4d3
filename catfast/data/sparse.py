"""A table's features when most of them are zero. SciPy is imported only for such a table."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from catfast.data.disk import Pixels

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Stands in for a float32 array (N, D). Indexing selects rows.

    No cell is stored twice, but the cells of a row are in no order.
    """

    matrix: "csr_array"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    @property
    def cells_a_row(self) -> int:
        return self.matrix.nnz // max(1, len(self))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> "SparseRows":
        return SparseRows(self.matrix[rows if isinstance(rows, slice) else np.asarray(rows)])

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where each row starts, the cells' columns, and their values."""
        return self.matrix.indptr, self.matrix.indices, self.matrix.data

    def rows(self) -> np.ndarray:
        """The row of each stored cell."""
        return np.repeat(np.arange(len(self)), np.diff(self.matrix.indptr))

    def with_values(self, values: np.ndarray) -> "SparseRows":
        """Other values in the same cells."""
        return SparseRows(csr(values, self.matrix.indices, self.matrix.indptr, self.shape[1]))


Features = Pixels | SparseRows


def csr(values: np.ndarray, columns: np.ndarray, starts: np.ndarray, width: int) -> "csr_array":
    """With indices of 32 bits where they fit."""
    from scipy.sparse import csr_array

    index = np.int32 if len(values) < 2**31 else np.int64
    parts = values, columns.astype(index, copy=False), starts.astype(index, copy=False)
    return csr_array(parts, shape=(len(starts) - 1, width))


def summed(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...]
) -> "csr_array":
    """Values that fall in one cell are added."""
    from scipy.sparse import csr_array

    cells = rows.astype(np.int32, copy=False), columns.astype(np.int32, copy=False)
    return csr_array((values, cells), shape, np.float32)


def side_by_side(dense: np.ndarray, columns: list[list["csr_array"]]) -> SparseRows:
    """Each of `columns` is a matrix in pieces of some rows. It empties the lists, to free those."""
    from scipy.sparse import csr_array, hstack, vstack

    matrices = [csr_array(dense)] if dense.shape[1] else []
    while columns:
        matrices.append(vstack(columns.pop(0)))
    return SparseRows(hstack(matrices) if len(matrices) > 1 else matrices[0])
