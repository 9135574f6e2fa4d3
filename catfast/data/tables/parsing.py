"""Giving each column of the training table its kind, or a reason for leaving it out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from catfast.data.options import ReadOptions
from catfast.data.tables.columns import RawColumn, Unusable, unit_of
from catfast.data.tables.encoders import ENCODERS, Encoder
from catfast.data.tables.encoders.dates import DateEncoder
from catfast.data.tables.identifiers import repeating_identifiers
from catfast.data.tables.table import Table
from catfast.data.tables.times import read_times
from catfast.errors import CatfastError, listing
from catfast.options import flag


class _Parsed(NamedTuple):
    kind: type[Encoder]
    cells: pa.Array
    unit: str | None


@dataclass(frozen=True, kw_only=True)
class ParsedTable(Table):
    """The usable columns, as their encoders parsed them."""

    kinds: dict[str, type[Encoder]]
    units: dict[str, str]
    """As `RawColumn.unit`."""
    source_columns: tuple[str, ...]
    missing: Sequence[str]
    group: Table | None
    """Just the column that says whose row each is."""
    time_column: str | None
    times: np.ndarray | None
    targets: np.ndarray

    is_new = False

    def take(self, rows: np.ndarray) -> "ParsedTable":
        group = None if self.group is None else self.group.take(rows)
        times = None if self.times is None else self.times[rows]
        return replace(super().take(rows), group=group, times=times, targets=self.targets[rows])


def parse_columns(
    table: Table, label: str | None, targets: np.ndarray, options: ReadOptions
) -> tuple[ParsedTable, dict[str, str]]:
    group, time = (_splitting_column(table, label, options, name) for name in ("group", "time"))
    reasons = {table.find(column, "--ignore"): "on request" for column in options.ignore}
    reasons |= {label or "": "the label", group or "": "the group"}
    chosen = _chosen_kinds(table, options)

    def parse(name: str) -> _Parsed | str:
        if name in reasons:
            return reasons[name]
        if name in chosen:
            unit = unit_of(table.columns[name], options)
            return _Parsed(chosen[name], chosen[name].parse(table, name, options), unit)
        try:
            column = RawColumn(table, name, options)
            found = ((kind, kind.detect(column)) for kind in ENCODERS)
            return next(_Parsed(k, cells, column.unit) for k, cells in found if cells is not None)
        except Unusable as reason:
            return str(reason)

    found = {name: result for name, result in table.each_column(parse).items() if name != label}
    if time in found and time not in reasons and not _is_of(found[time], DateEncoder):
        found[time] = "the time"  # Of dates, the cycles are features.
    candidates = {
        name: None if isinstance(result, str) else result.cells
        for name, result in found.items()
        if name not in reasons
        and name not in chosen
        and name != time
        and not _is_of(result, DateEncoder)
    }
    identifiers = repeating_identifiers(table, candidates, targets, group is None, options)
    found |= dict.fromkeys(identifiers, "identifier")
    if identifiers and group is None and time is None:
        group = identifiers[0]
        found[group] = (
            "identifier that repeats, so its rows stay on one side of every split; --group or "
            "--categorical overrules that"
        )
    left_out = {name: result for name, result in found.items() if isinstance(result, str)}
    usable = {name: result for name, result in found.items() if not isinstance(result, str)}
    for reason in dict.fromkeys(left_out.values()):
        names = [name for name in left_out if left_out[name] == reason]
        options.notice(f"Left out column{'s' * (len(names) > 1)} {listing(names, 20)}: {reason}.")
    if not usable:
        raise CatfastError(
            f"{table.source} has no column to learn from. Add one, or keep a column that was left "
            "out, with --numeric, --categorical or --text."
        )
    fields: Any = vars(table) | {"columns": {name: each.cells for name, each in usable.items()}}
    return ParsedTable(
        **fields,
        kinds={name: each.kind for name, each in usable.items()},
        units={name: each.unit or "" for name, each in usable.items()},
        missing=options.missing,
        targets=targets,
        source_columns=tuple(table.columns),
        group=table.only(group, table.columns[group]) if group else None,
        time_column=time,
        times=read_times(table, time, options.missing) if time else None,
    ), left_out


def _is_of(result: _Parsed | str, kind: type[Encoder]) -> bool:
    return not isinstance(result, str) and result.kind is kind


def _chosen_kinds(table: Table, options: ReadOptions) -> dict[str, type[Encoder]]:
    chosen: dict[str, type[Encoder]] = {}
    for kind in ENCODERS:
        for column in getattr(options, kind.option) if kind.option else ():
            name = table.find(column, flag(str(kind.option)))
            if (other := chosen.setdefault(name, kind)) is not kind:
                both = " and ".join(flag(str(each.option)) for each in (other, kind))
                raise CatfastError(f"{both} both name the column {name!r}. Keep one of them.")
    return chosen


def _splitting_column(
    table: Table, label: str | None, options: ReadOptions, option: str
) -> str | None:
    if (column := getattr(options, option)) is None:
        return None
    if (name := table.find(column, flag(option))) == label:
        raise CatfastError(f"{flag(option)} names the label, {name!r}. Give it another column.")
    return name
