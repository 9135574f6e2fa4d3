"""Reading a table from any source, in batches or whole with its labels."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from catfast.data.examples import Examples, Skipped, UnlabelledError
from catfast.data.options import ReadOptions
from catfast.data.protocol import TABLE
from catfast.data.tables.cells import readings
from catfast.data.tables.delimited import read_delimited
from catfast.data.tables.formats import PARQUET, WORKBOOKS
from catfast.data.tables.frames import from_frame, read_parquet
from catfast.data.tables.table import Table, concatenate
from catfast.data.text import PLAIN_NUMBER
from catfast.errors import CatfastError, listing


def read_batches(data: Any, options: ReadOptions, as_lines: bool = False) -> Iterator[Table]:
    """`data` is a Path, a DataFrame or a 2-D array. With `as_lines`, it may hold a text a line."""
    if not isinstance(data, Path):
        yield from_frame(data, "the table", options.decimal, options.notice)
        return
    suffix = data.suffix.lower()
    try:
        if suffix in WORKBOOKS:
            from catfast.data.tables.spreadsheet import read_spreadsheet

            yield from read_spreadsheet(data, options)
        elif suffix in PARQUET:
            yield from read_parquet(data, options)
        else:
            yield from read_delimited(data, options, as_lines)
    except OSError as error:
        raise CatfastError(f"Cannot read {data}: {error.strerror or error}.") from None


def read_whole(data: Any, options: ReadOptions) -> Table:
    batches = [batch for batch in read_batches(data, options) if len(batch)]
    if not batches:
        name = data if isinstance(data, Path) else "The table"
        raise CatfastError(f"{name} has no data rows. Export it again.")
    return concatenate(batches)


def labelled(table: Table, options: ReadOptions) -> Examples:
    """By the column that the options or the model name."""
    fitted = options.fitted_to(TABLE)
    if options.label is None and fitted and fitted.label is not None:
        table = fitted.match(table, table.source)
        if (label := table.named(fitted.label)) is None:
            raise _unlabelled(table, f"it has no column {fitted.label!r}")
    else:
        label = find_label(table, options.label)
    return with_labels(table, label, options)


def with_labels(table: Table, label: str, options: ReadOptions) -> Examples:
    """The rows that have a label. The label column stays in the table, to keep the positions."""
    # A code such as 0 or -1 may mark missing measurements and still be a class.
    labels = table.categories(label, [text for text in options.missing if not readings(text)])
    labels = replace(labels, type=_label_type(table, label, labels.values))
    examples = Examples(table.source, table, labels, label_column=label)
    if "" not in labels.values:
        return examples
    unlabelled = labels.codes == labels.values.index("")
    if unlabelled.all() and options.fitted:
        raise _unlabelled(table, f"its column {label!r} is empty")
    if unlabelled.all():
        raise CatfastError(f"{table.source}: the label column {label!r} is empty. Check --label.")
    skipped = tuple(Skipped(f"{table.source}:{row}", "no label") for row in table.rows[unlabelled])
    return replace(examples.take(np.flatnonzero(~unlabelled)), skipped=skipped)


def _unlabelled(table: Table, cause: str) -> UnlabelledError:
    return UnlabelledError(
        f"{table.source} cannot be scored, since {cause}, the label. For its answers, run: catfast "
        f"predict MODEL {shlex.quote(table.source)}"
    )


def _label_type(table: Table, name: str, labels: Sequence[str]) -> str:
    """The column's own or, in a file without types, the one that pandas would give it."""
    kind = table.columns[name].type
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    present = [label for label in labels if label]
    if table.is_typed and (pa.types.is_string(kind) or pa.types.is_large_string(kind)):
        return "str"
    if all(label.lower() in ("true", "false") for label in present):
        return "bool"
    if not all(map(PLAIN_NUMBER.fullmatch, present)):
        return "str"
    is_whole = all(label.removeprefix("-").isdecimal() for label in present)
    return "int" if is_whole and not (table.is_typed and pa.types.is_floating(kind)) else "float"


def find_label(table: Table, label: str | int | None) -> str:
    if label is not None:
        name = table.find(label, "--label")
        if any(other.startswith(f"{name} (column ") for other in table.columns):
            raise CatfastError(f"{table.source} has several columns {name!r}. Rename all but one.")
        return name
    columns = listing(table.columns, 20) if table.has_header else f"0 to {len(table.columns) - 1}"
    raise CatfastError(
        f"{table.source}: say which column holds the answer, with --label. Its columns are "
        f"{columns}."
    )
