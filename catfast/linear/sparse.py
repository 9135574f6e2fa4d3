"""The objective on a CSR matrix, of which only the common columns are ever made dense."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from catfast.linear.problem import Problem
from catfast.ops.bce_plain import SUM
from catfast.ops.csr import check_csr, csr_parts
from catfast.ops.linear_bce import PARAMETERS, linear_bce_pass

_COUNTED_ROWS = 1024
_COMMON = 1 / 8  # the share of the rows that have a common column
_READS_PER_ENTRY = 8


def csr_tensor(starts: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        # torch's check refuses unsorted columns, and the kernel has its own.
        return torch.sparse_csr_tensor(
            starts, columns, values, shape, device=values.device, check_invariants=False
        )


@dataclass(frozen=True)
class SparseProblem(Problem):
    whole: "SparseProblem | None" = None  # the problem that this one was made from

    @cached_property
    def _matrix(self) -> Any:
        """The inputs for SciPy, which picks rows and columns as torch cannot."""
        from scipy.sparse import csr_array

        if self.whole is None:
            check_csr(self.inputs)
        starts, columns, values = csr_parts(self.inputs)
        parts = (each.cpu().numpy() for each in (values.to(self.dtype), columns, starts))
        return csr_array(tuple(parts), self.inputs.shape)

    def _with_matrix(self, matrix: Any) -> "SparseProblem":
        parts = matrix.indptr, matrix.indices, matrix.data
        starts, columns, values = (torch.from_numpy(each).to(self.inputs.device) for each in parts)
        return replace(self, inputs=csr_tensor(starts, columns, values, matrix.shape), whole=self)

    def _with_rows(self, chosen: Tensor) -> "SparseProblem":
        return self._with_matrix(self._matrix[chosen.cpu().numpy()])

    def without_empty_columns(self) -> tuple["SparseProblem", slice | np.ndarray]:
        """The problem on some of the columns, and which. Hashing leaves millions that are empty."""
        starts, columns, values = csr_parts(self.inputs)
        if not 0 < len(columns) < _READS_PER_ENTRY * len(self.l2):  # the passes cost more
            return self, slice(None)
        is_used = np.zeros(len(self.l2), bool)
        is_used[self._matrix.indices] = True
        used = np.flatnonzero(is_used)
        if len(used) > 0.7 * len(is_used):
            return self, slice(None)
        places = torch.from_numpy(is_used.cumsum() - 1).to(columns)
        inputs = csr_tensor(
            starts, places.index_select(0, columns), values, (len(self.target), len(used))
        )
        return replace(self, inputs=inputs, l2=self.l2[used]), used

    @cached_property
    def densities(self) -> np.ndarray:
        """About what share of the rows have each column, and never zero."""
        if self.whole is not None:
            return self.whole.densities
        sample = self.sample(_COUNTED_ROWS).inputs
        counts = np.bincount(sample.col_indices().cpu().numpy(), minlength=sample.shape[1])
        return counts.clip(min=1) / sample.shape[0]

    @cached_property
    def common(self) -> np.ndarray:
        """There is always one, so that a sketch is never empty."""
        if self.whole is not None:
            return self.whole.common
        found = np.flatnonzero(self.densities > max(_COMMON, 1 / len(self.target)))
        return found if len(found) else np.array([self.densities.argmax()])

    @property
    def reads(self) -> int:
        return _READS_PER_ENTRY * (len(csr_parts(self.inputs)[2]) + len(self.l2))

    def block(self) -> Tensor:
        return torch.from_numpy(self._matrix[:, self.common].toarray()).to(self.inputs.device)

    def centred(self, centres: np.ndarray) -> "SparseProblem":
        """Only columns that are mostly filled have a centre, so the matrix stays sparse."""
        from scipy.sparse import csr_array

        ones = csr_array(np.ones((len(self.target), 1)))
        return self._with_matrix(self._matrix - ones @ csr_array(centres[None]))

    def moments(self, point: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
        """Each column's centre and sum of squared deviations, with rows weighed by `shares`."""
        shares = self.shares(point, floor)
        starts, columns, values = csr_parts(self.inputs)
        sums = self._column_sums(self.inputs, shares) * self.input_scale
        for dtype in (self.dtype, torch.float64):  # the first may overflow
            squared = csr_tensor(starts, columns, values.to(dtype).square(), self.inputs.shape)
            squares = self._column_sums(squared, shares.to(dtype)) * self.input_scale**2
            if np.isfinite(squares).all():
                break
        centres = sums * (self.fit_bias / shares.sum().item())
        return centres, np.maximum(squares - centres * sums, 0.01 * squares)

    def _column_sums(self, matrix: Tensor, shares: Tensor) -> np.ndarray:
        """`shares @ matrix`, which is twice the gradient at zero when all targets are zero."""
        weight, target = shares.new_zeros(1, matrix.shape[1]), torch.zeros_like(shares)
        grad = linear_bce_pass(matrix, weight, None, target, shares, None, SUM, (), 1.0, PARAMETERS)
        return 2 * grad[1][0].double().cpu().numpy()

    def spreads(self, columns: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """The lower quartile of each column's deviations, less for a column that few rows have."""
        entries = self._matrix[:, columns].tocoo()
        deviations = abs(entries.data - centres[entries.col])
        owners, deviations = entries.col[deviations > 0], deviations[deviations > 0]
        counts = np.bincount(owners, minlength=len(columns))
        ordered = np.append(deviations[np.lexsort((deviations, owners))], 1)
        quartiles = ordered[counts.cumsum() - counts + counts // 4]
        return np.where(counts > 0, quartiles * np.sqrt(counts / len(self.target)), 1)
