"""Dates and times of day as people write them, and the column that `--time` names."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catfast.data.tables import cells
from catfast.data.tables.columns import are_blank
from catfast.data.tables.table import Table
from catfast.data.tables.units import in_unit
from catfast.data.text import clean
from catfast.errors import CatfastError, listing

DAY = 86_400
DAY_FIRST, MONTH_FIRST, NO_DAY = "day first", "month first", "no day"

_PLAIN_FORMS = (
    *("%Y %m %d", "%Y %m", "%m %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"),
    *("%d %b %y", "%b %Y", "%B %Y", "%a %d %b %Y", "%A %B %d %Y", "%A %d %B %Y"),
)
_FORMS = {
    "": _PLAIN_FORMS,
    DAY_FIRST: ("%d %m %Y", "%d %m %y", *_PLAIN_FORMS),
    MONTH_FIRST: ("%m %d %Y", "%m %d %y", *_PLAIN_FORMS),
    NO_DAY: ("",),
}
"""How the day may be written, for each order that a column can have."""
_PARTS = (
    r"(?is)^(?P<day>.*?)(?:[ t]?(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r"\pZ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?P<zone>[+-]\d\d(?::?\d\d)?)?)?$"
)
_SEPARATORS = str.maketrans("-/.,", "    ")
EPOCH = datetime(1970, 1, 1)
_LIKELY = re.compile(r"(?=.*\d\d).{4,50}")
_SAMPLE = 50


class Moments(NamedTuple):
    """A number for each row."""

    seconds: np.ndarray
    """Since 1970, by the calendar and the clock. NaN for a blank, infinity for other text."""
    zones: np.ndarray
    """By how many seconds that clock was ahead of UTC."""


def are_dates(table: Table, name: str, missing: Sequence[str]) -> bool:
    """Whether most of the top cells are dates or times, and no numbers."""
    texts = table.texts(name).drop_null()[:_SAMPLE].to_pylist()
    texts = [text for text in texts if not cells.is_blank(text) and text not in missing]
    likely = [text for text in texts if _LIKELY.fullmatch(text) and not cells.readings(text)]
    if 2 * len(likely) <= len(texts):
        return False
    sample = Table("", {name: pa.array(likely)}, np.arange(len(likely)))
    seconds, _ = next(iter(readings(sample, name, ()).values()))
    return bool(2 * np.isfinite(seconds).sum() > len(texts))


def readings(table: Table, name: str, missing: Sequence[str]) -> dict[str, Moments]:
    """The column in each order that fits all its cells, or else in one that fits the most."""
    read = _Reader(table, name, missing)
    found = {"": read("")}
    if np.isinf(found[""].seconds).any():
        found = {order: read(order) for order in _FORMS}
    strays = {order: np.isinf(each.seconds).sum() for order, each in found.items()}
    best = min(strays, key=strays.__getitem__)
    return {order: found[order] for order in found if order == best or not strays[order]}


def read_moments(table: Table, name: str, order: str, missing: Sequence[str]) -> Moments:
    return _Reader(table, name, missing)(order)


class _Reader:
    """Arrow cuts the cells into their parts, and Python reads each different day once."""

    def __init__(self, table: Table, name: str, missing: Sequence[str]) -> None:
        column = table.columns[name]
        self.quick = None
        with suppress(pa.ArrowException):
            if not pa.types.is_timestamp(column.type):
                column = column.cast(pa.large_string())
            column[:64].cast(pa.timestamp("us"))  # Failing on many cells is slow.
            ticks = column.cast(pa.timestamp("us")).cast(pa.int64())
            self.quick = ticks.to_numpy(zero_copy_only=False) / 1e6
            return
        coded = table.texts(name).dictionary_encode(null_encoding="encode")
        self.codes = coded.indices.to_numpy()
        texts = pc.utf8_trim_whitespace(coded.dictionary.fill_null(""))
        self.is_blank = np.asarray(are_blank(texts, ["NaT", *missing]))
        days, *clock, half, zones = pc.extract_regex(texts, _PARTS).flatten()
        self.days, zones = days.dictionary_encode(), zones.dictionary_encode()
        self.zones = np.array(list(map(_offset, zones.dictionary.to_pylist())))[zones.indices]
        hour, minute, second = (pc.utf8_lpad(part, 1, "0").cast("f8").to_numpy() for part in clock)
        am, pm = (np.asarray(pc.equal(pc.utf8_lower(half), each)) for each in ("am", "pm"))
        is_valid = (hour < np.where(am | pm, 13, 24)) & (minute < 60) & (second < 61)
        hour = np.where(am | pm, hour % 12 + 12 * pm, hour)
        self.clock = np.where(is_valid, 3600 * hour + 60 * minute + second, np.inf)

    def __call__(self, order: str) -> Moments:
        if self.quick is not None:
            return Moments(self.quick, np.zeros(len(self.quick)))
        days = _days(self.days.dictionary.to_pylist(), list(_FORMS[order]))[self.days.indices]
        seconds = np.where(self.is_blank, np.nan, DAY * days + self.clock)
        return Moments(seconds[self.codes], self.zones[self.codes])


def _days(texts: Sequence[str], forms: list[str]) -> np.ndarray:
    """Since 1970. A form that fits moves to the front, since the next text will have it too."""
    days, failures = np.full(len(texts), np.inf), 0
    for index, text in enumerate(texts):
        text = clean(text.translate(_SEPARATORS))
        for form in forms:
            with suppress(ValueError):
                days[index] = (datetime.strptime(text, form) - EPOCH).days
                forms.insert(0, forms.pop(forms.index(form)))
                break
        else:
            if (failures := failures + 1) > _SAMPLE:  # Failing is slow, and these forms are wrong.
                break
    return days


def _offset(zone: str) -> int:
    digits = zone.replace(":", "")
    return 3600 * int(digits[:3]) + 60 * int(digits[0] + (digits[3:] or "0")) if zone else 0


def read_times(table: Table, name: str, missing: Sequence[str]) -> np.ndarray:
    """Numbers that rise with time."""
    if not any(cells.readings(text or "") for text in table.texts(name)[:1].to_pylist()):
        found = [seconds - zones for seconds, zones in readings(table, name, missing).values()]
    else:
        values, stray = in_unit(table, name, "").numbers(name, missing)
        found = [np.where(stray, np.inf, values)]
    if (blank := np.isnan(found[0])).any():
        raise CatfastError(
            f"{table.source}: data row {table.rows[blank.argmax()]:,} has no time in column "
            f"{name!r}. Fill it in, or remove the row."
        )
    if (stray := np.isinf(found[0])).any():
        problem = f"has {listing([table.columns[name][int(stray.argmax())]])}, which is no time"
    elif any((np.argsort(other) != np.argsort(found[0])).any() for other in found[1:]):
        example = listing([table.columns[name][0]])
        problem = f"has dates such as {example}, in which day or month could come first"
    else:
        return found[0]
    raise CatfastError(
        f"{table.source}: column {name!r} {problem}. For --time, write numbers, or dates as "
        "2024-03-31 or 2024-03-31 14:05."
    )
