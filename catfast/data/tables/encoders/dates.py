"""Columns of dates or times: where in the day, the week, the month and the year, and how late."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from catfast.data.options import ReadOptions
from catfast.data.protocol import Role
from catfast.data.tables import times
from catfast.data.tables.columns import FEW_VALUES, RawColumn, Unusable
from catfast.data.tables.encoders.base import DenseEncoder, Encoder, Quantities, notice_blanks
from catfast.data.tables.table import Table
from catfast.data.tables.times import DAY
from catfast.data.text import Coded
from catfast.errors import CatfastError, listing
from catfast.schema import Schema

_YEAR = 365.2425 * DAY
_FARTHEST = 500 * _YEAR
"""From 1970. A date such as 9999-12-31 stands for never, and counts as a blank."""
_AMPLITUDE = 0.5


class _Cycle(NamedTuple):
    waves: int
    """How many frequencies. Three tell all seven days apart."""
    least_span: float
    """Until it has come round again, a cycle cannot be told from a trend."""
    phase: Callable[[np.ndarray], np.ndarray]
    form: str
    """For `strftime`, to name a place in it."""


def _day_of_month(seconds: np.ndarray) -> np.ndarray:
    days = (seconds // DAY).astype("datetime64[D]")
    return (days - days.astype("datetime64[M]")).astype(float)


_CYCLES = {
    "time of day": _Cycle(3, 0, lambda seconds: seconds % DAY / DAY, "%H:00 to %H:59"),
    "weekday": _Cycle(3, 13 * DAY, lambda seconds: seconds // DAY % 7 / 7, "%A"),
    "day of the month": _Cycle(1, 60 * DAY, lambda seconds: _day_of_month(seconds) / 31, "day %d"),
    "time of year": _Cycle(
        2, 1.5 * _YEAR, lambda seconds: seconds // DAY * DAY % _YEAR / _YEAR, "%B"
    ),
}


@dataclass(frozen=True)
class DateEncoder(DenseEncoder):
    order: str
    """How to read a day such as 01/02/2024, as `times.read_moments` takes it."""
    cycles: tuple[str, ...]
    span: tuple[float, ...]
    """The earliest and the latest second in training, or empty for no trend."""
    blank_share: float

    key, title = "dates", "date columns"
    schema = Schema(
        name=str, order=str, cycles=tuple[str, ...], span=tuple[float, ...], blank_share=float
    )

    @classmethod
    def detect(cls, column: RawColumn) -> pa.Array | None:
        table, name, missing = column.table, column.name, column.options.missing
        if column.numbers or not times.are_dates(table, name, missing):
            return None
        if len(column.distinct[0]) <= FEW_VALUES and 2 * len(column.distinct[0]) <= len(table):
            return None
        (order, (seconds, _)), *others = times.readings(table, name, missing).items()
        if others:
            raise Unusable("dates in which day or month could come first; write them as 2024-03-31")
        if (stray := np.isinf(seconds)).any():
            raise Unusable(f"dates, but {_first_stray(table, name, stray)}")
        column.unit = order
        return _stamps(seconds)

    @classmethod
    def fit(cls, parsed: Any, name: str) -> Encoder:
        order = parsed.units[name]
        seconds = times.read_moments(parsed, name, order, ()).seconds
        present = seconds[np.abs(seconds) < _FARTHEST]
        blank_share = 1 - len(present) / len(seconds)
        if not len(present):
            return cls(name, order, (), (), blank_share)
        span = float(present.min()), float(present.max())
        step = np.diff(np.unique(present)).min(initial=np.inf)  # Months have no weekday.
        cycles = tuple(
            title
            for title, cycle in _CYCLES.items()
            if np.ptp(cycle.phase(present)) > 0
            and (not cycle.least_span or step < cycle.least_span <= span[1] - span[0])
        )
        # Every row that the model is for comes after those of the column that --time names.
        has_trend = span[1] - span[0] >= DAY and name != parsed.time_column
        return cls(name, order, cycles, span if has_trend else (), blank_share)

    def feature_names(self) -> list[str]:
        waves = [
            f"{self.name}: {title}, {wave} {frequency + 1}"
            for title in self.cycles
            for frequency in range(_CYCLES[title].waves)
            for wave in ("sine", "cosine")
        ]
        blank = [f"{self.name} = (missing)"] * (self.blank_share > 0)
        return [self.name] * bool(self.span) + waves + blank

    def roles(self) -> list[Role]:
        waves = [Role.WAVE] * sum(2 * _CYCLES[title].waves for title in self.cycles)
        return [Role.NUMBER] * bool(self.span) + waves + [Role.INDICATOR] * (self.blank_share > 0)

    def average(self) -> list[float]:
        return [self.blank_share * (role == Role.INDICATOR) for role in self.roles()]

    def parts(self) -> dict[str, int]:
        return {
            **({"trend": 1} if self.span else {}),
            **{title: 2 * _CYCLES[title].waves for title in self.cycles},
            **({"": 1} if self.blank_share > 0 else {}),
        }

    def levels(self, table: Table, part: str, options: ReadOptions) -> Coded | Quantities:
        seconds = self._seconds(table, options)
        if part == "trend":
            return Quantities(seconds, partial(_written, "%Y-%m-%d"), ("earlier", "later"))
        form = _CYCLES[part].form if part else "(given)"
        return Coded.of(np.array([_written(form, each) for each in seconds.tolist()]))

    @classmethod
    def transform(
        cls, encoders: Sequence["DateEncoder"], table: Table, out: np.ndarray, options: ReadOptions
    ) -> None:
        features = (feature for dates in encoders for feature in dates._features(table, options))
        for place, feature in zip(out.T, features, strict=True):
            place[:] = feature

    def _seconds(self, table: Table, options: ReadOptions) -> np.ndarray:
        seconds = times.read_moments(table, self.name, self.order, options.missing).seconds
        if (stray := np.isinf(seconds)).any():
            raise CatfastError(
                f"{table.source}: column {self.name!r} holds dates or times, but "
                f"{_first_stray(table, self.name, stray)}."
            )
        return np.where(np.abs(seconds) < _FARTHEST, seconds, np.nan)

    def _features(self, table: Table, options: ReadOptions) -> Iterator[np.ndarray]:
        seconds = self._seconds(table, options)
        is_known, seconds = ~np.isnan(seconds), np.nan_to_num(seconds)
        notice_blanks(self, int((~is_known).sum()), table, options)
        if self.span:  # The trend goes no further than training saw it go.
            share = (seconds.clip(*self.span) - self.span[0]) / np.ptp(self.span)
            yield (share - 0.5) * 12**0.5 * is_known
        amplitudes = np.float32(_AMPLITUDE) * is_known
        for waves, _, phase, _ in map(_CYCLES.__getitem__, self.cycles):
            angles = (2 * np.pi * phase(seconds)).astype(np.float32)
            for frequency in range(1, waves + 1):
                yield from (wave(frequency * angles) * amplitudes for wave in (np.sin, np.cos))
        if self.blank_share > 0:
            yield ~is_known


def _written(form: str, seconds: float) -> str:
    return "" if np.isnan(seconds) else (times.EPOCH + timedelta(seconds=seconds)).strftime(form)


def _stamps(seconds: np.ndarray) -> pa.Array:
    ticks = np.nan_to_num(seconds * 1e6).round().astype(np.int64)
    return pa.array(ticks, pa.timestamp("us"), mask=np.isnan(seconds))


def _first_stray(table: Table, name: str, stray: np.ndarray) -> str:
    first = int(stray.argmax())
    return (
        f"data row {table.rows[first]:,} has {listing([table.columns[name][first]])}. Write it as "
        "2024-03-31 14:05, or declare it missing with --missing TEXT"
    )
