"""Deciding which columns hold numbers, which hold categories, and which are no use to a model."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catfast.data.limits import MAX_CATEGORIES
from catfast.data.options import ReadOptions
from catfast.data.tables import cells
from catfast.data.tables.table import Column, Table, is_text
from catfast.data.text import Coded, tidy, words
from catfast.errors import CatfastError, listing

_IDENTIFIER_WORDS = {"id", "uuid", "guid", "identifier"}
_SERIAL_WORDS = {"index", "key", "no", "nr", "number", "code", "serial", "row", "unnamed"}
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}\b.*")
_SAMPLE = 200
_FEW_VALUES = 20


def type_columns(
    table: Table, label: str | None, options: ReadOptions
) -> tuple[Table, dict[str, str]]:
    """The usable columns, as float64 or as dictionaries, and why each other one is left out."""
    ignored = {table.find(column, "--ignore") for column in options.ignore}
    typing = {table.find(c, "--categorical"): _forced_categories for c in options.categorical}
    typing |= {table.find(c, "--numeric"): _forced_numbers for c in options.numeric}

    def typed(name: str) -> "pa.Array | str":
        if name == label or name in ignored:
            return "on request"
        return typing.get(name, _type_column)(table, name, options)

    found = {name: column for name, column in table.each_column(typed).items() if name != label}
    left_out = {name: reason for name, reason in found.items() if isinstance(reason, str)}
    columns = {name: column for name, column in found.items() if name not in left_out}
    for reason in dict.fromkeys(left_out.values()):
        names = [name for name in left_out if left_out[name] == reason]
        options.notify(f"Left out column{'s' * (len(names) > 1)} {listing(names, 20)}: {reason}.")
    if not columns:
        raise CatfastError(
            f"{table.source} has no column of numbers or categories to learn from. Add one, or "
            "keep a column that was left out, with --numeric or --categorical."
        )
    return replace(table, columns=columns), left_out


def _type_column(table: Table, name: str, options: ReadOptions) -> "pa.Array | str":
    column = table.columns[name]
    if column.null_count == len(column):
        return "empty"
    if _IDENTIFIER_WORDS & {*words(name)[:1], *words(name)[-1:]}:
        distinct, count = _distinct(column, options)
        if 2 * len(distinct) > max(count, 4):
            return "identifier"
    if is_text(column) and not _is_mostly_numbers(column, options):
        return _text_column(table, name, options)
    values, stray = table.numbers(name, options.missing)
    present = values[~np.isnan(values)]
    if is_text(column) and stray.sum() > len(present):
        return _text_column(table, name, options)
    if stray.any():
        return _mixed_column(table, name, stray, options)
    if not len(present):
        return "empty"
    if len(present) < len(values) and present.min() == present.max():
        # A mark or a blank. Imputing would fill the blanks with the mark.
        return _dictionary(Coded(("", tidy(str(present[0]))), np.isfinite(values).astype(np.int32)))
    return "identifier" if _is_serial(table, name, present) else pa.array(values)


def _distinct(column: Column, options: ReadOptions) -> tuple[pa.Array, int]:
    """The different values that are not missing, and how many cells hold them."""
    values, counts = pc.value_counts(column).flatten()
    present = values.is_valid()
    if is_text(values):
        blanks = pa.array([*cells.MISSING, *map(str.lower, options.missing)], values.type)
        is_blank = pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(values)), blanks)
        present = pc.and_not(present, is_blank)
    return values.filter(present), pc.sum(counts.filter(present)).as_py() or 0


def _is_mostly_numbers(column: Column, options: ReadOptions) -> bool:
    starts = range(0, len(column), max(len(column) // 5, _SAMPLE // 5))
    runs = [pa.chunked_array(column[start : start + _SAMPLE // 5]) for start in starts]
    sample = pa.chunked_array([chunk for run in runs for chunk in run.chunks]).drop_null()
    if len(sample) < _FEW_VALUES:
        sample = column.drop_null()[:_SAMPLE]
    try:
        sample.cast(pa.float64())
        return True
    except pa.ArrowInvalid:
        texts = [
            t for t in sample.to_pylist() if not cells.is_blank(t) and t not in options.missing
        ]
        return 2 * sum(bool(cells.readings(text)) for text in texts) >= len(texts)


def _is_serial(table: Table, name: str, values: np.ndarray) -> bool:
    """Whether whole numbers count the rows or name them, rather than measure something."""
    top = values[:_SAMPLE]
    if len(values) < 30 or (top != np.rint(top)).any() or len(np.unique(top)) < 0.9 * len(top):
        return False
    distinct = len(np.unique(values))
    if distinct < 0.9 * len(values):
        return False
    is_first = name == next(iter(table.columns))
    counts_rows = distinct == len(values) and np.ptp(values) < 1.05 * len(values)
    is_named_so = bool(_SERIAL_WORDS & set(words(name)[-1:])) or name.startswith("Unnamed: ")
    is_nameless = name == "column 0" and (table.has_header or np.median(values) >= 100_000)
    # With just the label beside it, a count from 1 up is all there is to learn from.
    return (counts_rows and is_first and len(table.columns) > 2) or is_named_so or is_nameless


def _mixed_column(
    table: Table, name: str, stray: np.ndarray, options: ReadOptions
) -> "pa.Array | str":
    """Numbers and text: either codes such as 1, 2 and 3+, or numbers with some bad cells."""
    column = table.columns[name]
    texts = pc.count_distinct(column.filter(pa.array(stray))).as_py()
    distinct, count = _distinct(column, options)
    if len(distinct) <= min(_FEW_VALUES, count // 2):
        are_codes = stray.sum() >= 3 * texts
    else:
        are_codes = texts > 3 and stray.sum() > 0.1 * count
    if not are_codes or not is_text(column):
        raise table.stray_error(
            name,
            stray,
            "Correct it, declare it missing with --missing TEXT, or name the column with "
            "--categorical or --ignore.",
        )
    typed = _text_column(table, name, options)
    if not isinstance(typed, str):
        example = listing([column[int(stray.argmax())].as_py()])
        options.notify(
            f"Column {name!r} mixes numbers with text such as {example}, so it is read as "
            "categories. If that text means a missing number, add --missing TEXT."
        )
    return typed


def _text_column(table: Table, name: str, options: ReadOptions) -> "pa.Array | str":
    texts, count = _distinct(table.columns[name], options)
    if not count:
        return "empty"
    sample = [text.strip() for text in texts[:_SAMPLE].to_pylist()]
    if len(texts) > _FEW_VALUES and 2 * sum(bool(_DATE.fullmatch(t)) for t in sample) > len(sample):
        return "dates"
    all_differ = len(texts) == count >= 5
    is_prose = np.mean([text.count(" ") for text in sample]) >= 8
    if all_differ or (len(texts) > _FEW_VALUES and (2 * len(texts) > count or is_prose)):
        return "identifier or free text"
    if len(texts) > MAX_CATEGORIES:
        return f"more different values than the limit of {MAX_CATEGORIES:,} categories"
    coded = table.categories(name, options.missing)
    return _dictionary(coded) if len(coded.values) > 1 else "the same in every row"


def _forced_categories(table: Table, name: str, options: ReadOptions) -> pa.Array:
    if (count := pc.count_distinct(table.columns[name]).as_py()) > MAX_CATEGORIES:
        raise CatfastError(
            f"{table.source}: column {name!r} has {count:,} different values, and the limit is "
            f"{MAX_CATEGORIES:,} categories. Group them, or leave the column out."
        )
    return _dictionary(table.categories(name, options.missing))


def _forced_numbers(table: Table, name: str, options: ReadOptions) -> pa.Array:
    return pa.array(table.only_numbers(name, options.missing))


def _dictionary(coded: Coded) -> pa.Array:
    return pa.DictionaryArray.from_arrays(coded.codes, pa.array(coded.values, pa.string()))
