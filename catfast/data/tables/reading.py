"""Reading a table from any source, in batches or whole with its labels."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from catfast.data.examples import Examples, Skipped
from catfast.data.options import ReadOptions
from catfast.data.tables.cells import readings
from catfast.data.tables.delimited import read_delimited
from catfast.data.tables.frames import from_frame, read_parquet
from catfast.data.tables.table import Table, concatenate
from catfast.errors import CatfastError, listing


def read_batches(data: Any, options: ReadOptions) -> Iterator[Table]:
    """`data` is a Path, a DataFrame or a 2-D array."""
    if not isinstance(data, Path):
        yield from_frame(data, "the table", options.decimal, options.notify)
        return
    suffix = data.suffix.lower()
    try:
        if suffix in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
            from catfast.data.tables.spreadsheet import read_spreadsheet

            yield from read_spreadsheet(data, options)
        elif suffix in (".parquet", ".pq"):
            yield from read_parquet(data, options)
        else:
            yield from read_delimited(data, options)
    except OSError as error:
        raise CatfastError(f"Cannot read {data}: {error.strerror or error}.") from None


def read_labelled(data: Any, options: ReadOptions) -> Examples:
    """The rows that have a label. The label column stays in the table, to keep the positions."""
    batches = [batch for batch in read_batches(data, options) if len(batch)]
    if not batches:
        name = data if isinstance(data, Path) else "The table"
        raise CatfastError(f"{name} has no data rows. Export it again.")
    table = concatenate(batches)
    if options.label is None and options.fitted and options.fitted.label is not None:
        table = options.fitted.align(table)
        label = table.find(options.fitted.label, "--label")
    else:
        label = _find_label(table, options)
    # A code such as 0 or -1 may mark missing measurements and still be a class.
    labels = table.categories(label, [text for text in options.missing if not readings(text)])
    examples = Examples(table.source, table, labels, label_column=label)
    if "" not in labels.values:
        return examples
    unlabelled = labels.codes == labels.values.index("")
    if unlabelled.all():
        raise CatfastError(f"{table.source}: the label column {label!r} is empty. Check --label.")
    skipped = tuple(Skipped(f"{table.source}:{row}", "no label") for row in table.rows[unlabelled])
    return replace(examples.take(np.flatnonzero(~unlabelled)), skipped=skipped)


def _find_label(table: Table, options: ReadOptions) -> str:
    if options.label is not None:
        name = table.find(options.label, "--label")
        if any(other.startswith(f"{name} (column ") for other in table.columns):
            raise CatfastError(f"{table.source} has several columns {name!r}. Rename all but one.")
        return name
    columns = listing(table.columns, 20) if table.has_header else f"0 to {len(table.columns) - 1}"
    raise CatfastError(
        f"{table.source}: say which column holds the answer, with --label. Its columns are "
        f"{columns}."
    )
