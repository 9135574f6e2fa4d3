"""Columns that alone all but decide the label, as one written after the outcome does."""

import numpy as np
import pyarrow as pa

from catfast.data.tables.columns import FEW_VALUES, value_codes
from catfast.data.tables.table import Table, is_text

_FEWEST = 10
"""With fewer rows of a class, a column may separate them by chance."""
_MOST_ERRORS = 0.06
"""As a share of the errors of always answering the larger class."""
_TRIAL = 200


def giveaways(parsed: Table, targets: np.ndarray) -> dict[str, str]:
    classes = [np.flatnonzero(targets == target) for target in (0, 1)]
    fewer = min(map(len, classes))
    if fewer < _FEWEST:
        return {}
    # A few rows of each class clear most columns.
    count = min(fewer, _TRIAL)
    trial = np.concatenate([rows[:: len(rows) // count][:count] for rows in classes])
    found = {}
    for name, column in parsed.columns.items():
        if is_text(column):
            continue
        if pa.types.is_timestamp(column.type):
            column = column.cast(pa.int64()).cast(pa.float64(), safe=False)
        if _errors(column.take(trial), targets[trial])[0] > 4 * _MOST_ERRORS * count:
            continue
        errors, lone = _errors(column, targets)
        if errors + lone <= _MOST_ERRORS * fewer:
            right = f"{len(targets) - errors:,} of the {len(targets):,} training rows"
            found[name] = f"it alone gets {right} right."
    return found


def _errors(column: pa.Array, targets: np.ndarray) -> tuple[int, int]:
    """Those of the best rule on this column, and how many rows it gets right only by heart.

    The rule has an answer for each value or, among many numbers, for each side of a threshold.
    """
    if not pa.types.is_floating(column.type):
        values, codes = None, value_codes(column)
    else:
        values, codes = np.unique(column.to_numpy(zero_copy_only=False), return_inverse=True)
    sizes, positives = np.bincount(codes), np.bincount(codes, targets)
    wrong = np.minimum(positives, sizes - positives)
    if values is None or len(values) <= FEW_VALUES:
        return int(wrong.sum()), int((sizes == 1).sum())
    known = ~np.isnan(values)
    below = np.cumsum([positives[known], (sizes - positives)[known]], axis=1)
    sides = below.min(axis=0) + (below[:, -1:] - below).min(axis=0)
    return int(sides.min() + wrong[~known].sum()), 0
