"""Rows that belong together."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catfast.data.options import ReadOptions
from catfast.data.splits import join_groups
from catfast.data.tables.columns import FEW_VALUES, are_blank, value_codes
from catfast.data.tables.identifiers import disagreement
from catfast.data.tables.near_copies import near_copies
from catfast.data.tables.parsing import ParsedTable
from catfast.data.tables.table import Table, is_text
from catfast.data.tables.times import read_moments
from catfast.data.tables.units import in_unit
from catfast.data.text import value_key

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_UNLIKELY = 0.05
_LARGEST_SHARE = 0.1
"""A row that makes up more of the table than this is a usual case, however unlikely it looks."""


def named_groups(sets: Sequence[Any], options: ReadOptions) -> np.ndarray | None:
    """Equal for rows that agree in the group column. A row that leaves it blank is on its own."""
    if not isinstance(sets[0], ParsedTable) and options.group is not None:  # Data to evaluate on.
        name = sets[0].find(options.group, "--group")
    elif isinstance(sets[0], ParsedTable) and sets[0].group is not None:
        (name,) = sets[0].group.columns
    else:
        return None
    tables: list[Any] = [each.group if isinstance(each, ParsedTable) else each for each in sets]
    for table in tables:
        if name not in table.columns:
            options.notice(f"{table.source} has no column {name!r}, so its groups are unchecked.")
    keys = pa.chunked_array([group_keys(table, name, options.missing) for table in tables])
    codes = keys.combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()
    return np.where(codes >= 0, codes, len(codes) + np.arange(len(codes)))


def group_keys(table: Table, name: str, missing: Sequence[str]) -> pa.Array:
    """Equal for 7, 007 and 7.0, and in any case. `value_key` is too slow for so many values."""
    if name not in table.columns:
        return pa.nulls(len(table), pa.large_string())
    texts, codes = table.spellings(name)
    keys = pc.utf8_lower(pc.utf8_trim_whitespace(pa.array(texts, pa.large_string())))
    plain = pc.replace_substring_regex(keys, r"^0*(\d+?)(\.0*)?$", r"\1")
    return pc.if_else(are_blank(keys, missing), None, plain).take(codes)


def copied_rows(sets: Sequence[Any]) -> np.ndarray | None:
    """Equal for copies of a row, and for rows with nearly the same text.

    In a split by time, a text that comes again later is what the model will meet.
    """
    parsed: ParsedTable = sets[0]
    found = [_equal_rows(sets)]
    if parsed.times is None:
        found += [_same_texts(sets, name) for name, c in parsed.columns.items() if is_text(c)]
    numberings = [each for each in found if each is not None]
    return reduce(join_groups, numberings) if numberings else None


def _same_texts(sets: Sequence[Any], name: str) -> np.ndarray | None:
    texts = _texts(sets, name)
    numbers = near_copies(texts)
    # Too many alike are a form that is filled in. Equal ones among them may still be copies.
    for smaller in (value_codes(texts), np.arange(len(texts))):
        is_usual = np.bincount(numbers)[numbers] > max(2, _LARGEST_SHARE * len(texts))
        is_usual |= np.asarray(texts.is_null())
        numbers = np.where(is_usual, numbers.max() + 1 + smaller, numbers)
    return None if disagreement(numbers[: len(sets[0])], sets[0].targets) > 0.5 else numbers


def _texts(sets: Sequence[Any], name: str) -> pa.Array:
    return pa.concat_arrays([table.texts(name) for table in sets])


def _equal_rows(sets: Sequence[Any]) -> np.ndarray | None:
    """Equal for rows that agree in all that a model sees, where that is no coincidence."""
    parsed: ParsedTable = sets[0]
    rows = np.arange(sum(map(len, sets)))
    count = len(rows)
    columns = [partial(_values, sets, name) for name in parsed.columns]
    if len(sets) == 1 and parsed.times is not None:
        columns.append(partial(np.asarray, parsed.times))
    keys = np.zeros(count, np.uint64)
    for index, column in enumerate(columns):
        # A copy has the same bits, once -0 is 0 and there is one kind of NaN.
        keys = (keys ^ np.nan_to_num(column() + 0.0, nan=np.inf).view(np.uint64)) * _MIXER
        keys ^= keys >> np.uint64(29)
        if index in (3, 15, 63) and len(pc.unique(keys)) == count:  # Most tables end here.
            return None
    _, first, kind_of, sizes = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    if not FEW_VALUES < len(first) < count:
        return None
    # How many rows like each would be expected if the columns were independent. Shares are those
    # among the different rows, so that copies do not make themselves likely.
    expected = np.full(len(first), float(len(first)))
    for column in columns:
        codes = value_codes(column()[first])
        expected *= np.bincount(codes)[codes] / len(first)
        if expected[sizes > 1].max() < _UNLIKELY:
            break
    are_copies = (expected < _UNLIKELY) & (sizes <= _LARGEST_SHARE * count)
    copies = np.where(are_copies[kind_of], first[kind_of], rows)
    # Copies share their labels. Cases that columns such as a state and its code make equal do not.
    return None if disagreement(copies[: len(parsed)], parsed.targets) > 0.5 else copies


def _values(sets: Sequence[Any], name: str) -> np.ndarray:
    """The column of each table in turn, as numbers."""
    parsed: ParsedTable = sets[0]
    if pa.types.is_floating(parsed.columns[name].type):
        tables = [in_unit(table, name, parsed.units[name]) for table in sets]
        return np.concatenate([table.numbers(name, parsed.missing)[0] for table in tables])
    if pa.types.is_timestamp(parsed.columns[name].type):
        moments = [read_moments(table, name, parsed.units[name], parsed.missing) for table in sets]
        return np.concatenate([each.seconds for each in moments])
    if is_text(parsed.columns[name]):
        return value_codes(_texts(sets, name))
    numbers: dict[str, int] = {}
    values = []
    for coded in (table.categories(name, parsed.missing) for table in sets):
        found = [numbers.setdefault(value_key(value), len(numbers)) for value in coded.values]
        values.append(np.array(found, float)[coded.codes])
    return np.concatenate(values)
