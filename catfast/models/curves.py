"""Curves of straight pieces, through which a table's numbers pass. Imports no torch.

The functions that take an `Array` compute alike on NumPy's arrays and on torch's tensors.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from catfast.models.rows import Table, read_columns, with_columns

Array = Any
Shapes = dict[str, tuple[int, ...]]

PIECES = 16
ROWS_AT_ONCE = 256
"""Their pieces still fit in the cache."""


def curve_shapes(columns: int, curves_each: int) -> Shapes:
    """The saved tensors. A curve is `starts` up to its first knot, and level past its last."""
    return {
        "columns": (columns,),
        "knots": (columns, PIECES + 1),
        "starts": (columns, curves_each, 1),
        "rises": (columns, curves_each, PIECES),
    }


def pieces(values: Array, knots: Array) -> Array:
    """How much of each piece lies below each value: (columns, PIECES, N) from (columns, N)."""
    lower = knots[:, :-1, None]
    shares = values[:, None] - lower
    shares /= (knots[:, 1:, None] - lower).clip(min=1e-30)
    return shares.clip(0, 1)


def heights(weights: Mapping[str, Array], values: Array) -> Array:
    """Of each curve at each value: (columns, curves each, N) from (columns, N)."""
    return weights["starts"] + weights["rises"] @ pieces(values, weights["knots"])


def bend(weights: Mapping[str, np.ndarray], rows: Table) -> Table:
    """A copy of the rows, with each column that has a curve replaced by its height."""
    values = read_columns(rows, weights["columns"])
    for start in range(0, len(rows), ROWS_AT_ONCE):
        block = values[start : start + ROWS_AT_ONCE]
        block[:] = heights(weights, np.ascontiguousarray(block.T))[:, 0].T
    return with_columns(rows, weights["columns"], values)
