"""Keeping a few wild values from deciding the scale and the weight of a column.

The functions that find them take the column's different values, in order.
"""

import numpy as np

_MOST_CODES = 3
_GAP = 3
"""How many times wider than the other values' range the gap before a code is."""
_REACH = 2
"""In widths of the bulk: how far beyond it values are left as they are."""


def find_codes(values: np.ndarray, counts: np.ndarray) -> tuple[float, ...]:
    """Values such as 999999 or -999: repeated, and far from all that a measurement gives."""
    if len(values) < 3:
        return ()
    low, high = find_bulk(values)
    codes: list[float] = []
    for sign, origin in ((1, low), (-1, high)):
        outward = sign * values[::sign][-_MOST_CODES - 2 :]
        repeats = counts[::sign][-_MOST_CODES - 2 :]
        for first in range(2, len(outward)):
            inner = outward[first - 1]
            width = inner - min(sign * origin, outward[first - 2])
            if outward[first] - inner > _GAP * width and repeats[first:].sum() > 1:
                codes += (sign * outward[first:]).tolist()
                break
    return tuple(sorted(codes)) if len(values) - len(codes) > 1 else ()


def find_bulk(values: np.ndarray) -> tuple[float, ...]:
    """The range of the different values, without a tenth of them at each end."""
    cut = -(-len(values) // 10) if len(values) > 4 else 0
    return (float(values[cut]), float(values[-1 - cut])) if len(values) > 1 else ()


def damped(values: np.ndarray, bulk: tuple[float, ...]) -> np.ndarray:
    """Values far beyond the bulk, drawn in to at most one more width. Their order stays."""
    if not bulk:
        return values
    low, high = bulk
    width = high - low
    within = values.clip(low - _REACH * width, high + _REACH * width)
    far = np.flatnonzero(within != values)
    excess = values[far] - within[far]
    within[far] += excess / (1 + np.abs(excess) / width)
    return within
