"""Arrow's extension types, such as pandas' periods and intervals, as the values that they mean."""

import json

import numpy as np
import pyarrow as pa

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS_IN = {"Y": 12, "A": 12, "Q": 3, "M": 1}
_TICKS = {"D": "D", "H": "h", "h": "h", "T": "m", "min": "m", "S": "s", "s": "s", "ms": "ms"}


def without_extension(column: pa.Array, tags: dict[bytes, bytes] | None = None) -> pa.Array:
    """Until pandas has registered its types, they come as the `tags` of a plain column's field."""
    kind, tags = column.type, tags or {}
    name = tags.get(b"ARROW:extension:name", b"").decode()
    details = tags.get(b"ARROW:extension:metadata", b"")
    if isinstance(kind, pa.BaseExtensionType):
        name, column = kind.extension_name, column.storage
        details = kind.__arrow_ext_serialize__() if isinstance(kind, pa.ExtensionType) else b""
    if name == "pandas.period":
        return _period_starts(column, json.loads(details)["freq"])
    if name == "pandas.interval":
        return _interval_names(column, json.loads(details)["closed"])
    return column


def _period_starts(ordinals: pa.Array, frequency: str) -> pa.Array:
    """An ordinal counts periods from 1970. In Q-MAR, the year ends with March."""
    unit, _, end = frequency.lstrip("0123456789").partition("-")
    counts = ordinals.fill_null(0).to_numpy()
    if unit in _MONTHS_IN:
        starts = (counts * _MONTHS_IN[unit] + _MONTHS.index(end or "DEC") - 11).astype("M8[M]")
    elif unit == "W":
        starts = (7 * counts + _WEEKDAYS.index(end or "SUN") - 10).astype("M8[D]")
    elif unit == "B":
        starts = np.busday_offset(np.datetime64(0, "D"), counts)
    else:
        starts = counts.astype(f"M8[{_TICKS.get(unit, unit)}]")
    return pa.array(starts.astype("M8[us]"), mask=np.asarray(ordinals.is_null()))


def _interval_names(ends: pa.Array, closed: str) -> pa.Array:
    """As pandas writes them in a CSV file."""
    form = "[" if closed in ("left", "both") else "("
    form += "{left}, {right}" + ("]" if closed in ("right", "both") else ")")
    return pa.array([each and form.format(**each) for each in ends.to_pylist()], pa.string())
