"""The column that `--time` names, as numbers that rise with time."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from functools import partial

import numpy as np
import pyarrow as pa

from catfast.data.tables.table import Table
from catfast.data.tables.units import in_unit
from catfast.data.text import clean
from catfast.errors import CatfastError, listing

_DAYS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%Y %m", "%m %Y"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%b %Y", "%B %Y"),
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_SEPARATORS = str.maketrans("-/.,", "    ")


def read_times(table: Table, name: str, missing: Sequence[str]) -> np.ndarray:
    with suppress(pa.ArrowException):  # The quick way.
        stamps = table.columns[name].cast(pa.string()).cast(pa.timestamp("us"))
        if not stamps.null_count:
            return stamps.cast(pa.int64()).to_numpy() / 1e6
    values, stray = in_unit(table, name, "").numbers(name, missing)
    if (blank := np.isnan(values) & ~stray).any():
        raise CatfastError(
            f"{table.source}: data row {table.rows[blank.argmax()]:,} has no time in column "
            f"{name!r}. Fill it in, or remove the row."
        )
    if not stray.any():
        return values
    coded = table.categories(name)
    parsers: list[Callable[[str], datetime]] = [
        datetime.fromisoformat,
        *(partial(_parse, d + c) for d in _DAYS for c in _CLOCKS),
    ]
    readings = [_seconds(parse, coded.values) for parse in parsers]
    whole = [np.array(seconds) for seconds in readings if len(seconds) == len(coded.values)]
    if not whole:
        problem = f"has {listing([coded.values[max(map(len, readings))]])}, which is no time"
    elif any((np.argsort(other) != np.argsort(whole[0])).any() for other in whole[1:]):
        problem = f"has dates such as {coded.values[0]!r}, in which day or month could come first"
    else:
        return whole[0][coded.codes]
    raise CatfastError(
        f"{table.source}: column {name!r} {problem}. For --time, write numbers, or dates as "
        "2024-03-31 or 2024-03-31 14:05."
    )


def _parse(form: str, text: str) -> datetime:
    return datetime.strptime(clean(text.translate(_SEPARATORS)), form)


def _seconds(parse: Callable[[str], datetime], texts: Sequence[str]) -> list[float]:
    """Up to the first text that has another form."""
    seconds = []
    with suppress(ValueError):
        for moment in map(parse, texts):
            seconds.append(moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp())
    return seconds
