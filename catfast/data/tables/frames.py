"""Tables whose columns have types already: Parquet files, DataFrames and arrays."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from catfast.data.options import ReadOptions
from catfast.data.tables.table import Table, column_names
from catfast.errors import CatfastError, warn

_CELLS_PER_BATCH = 1 << 20


def read_parquet(path: Path, options: ReadOptions) -> Iterator[Table]:
    import pyarrow.parquet

    try:
        with path.open("rb") as stream:
            file = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
            stored = [name for name in file.schema_arrow.names if "__index_level_" not in name]
            names = column_names(stored, str(path), options.notify)
            count = 0
            for batch in file.iter_batches(
                max(_CELLS_PER_BATCH // len(names), 256), columns=stored
            ):
                yield _table(str(path), names, batch.columns, count, options.decimal)
                count += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise CatfastError(
            f"Cannot read {path}: it is truncated, damaged or not a Parquet file ({error}). Copy "
            "or export it again."
        ) from None


def is_frame(data: object) -> bool:
    return hasattr(data, "columns") or hasattr(data, "__arrow_c_stream__")


def from_frame(
    data: Any, source: str, decimal: str | None = None, notify: Callable[[str], None] = warn
) -> Table:
    """From pandas, from anything that speaks Arrow, such as Polars, or from a 2-D array."""
    if hasattr(data, "iloc"):
        numbered = list(data.columns) == list(range(data.shape[1]))
        header = ["" if numbered else str(name) for name in data.columns]
        columns = [_from_python(column) for _, column in data.items()]
    elif is_frame(data):
        table = pa.table(data)
        header, columns = table.column_names, table.columns
    else:
        array = np.asarray(data)
        if array.ndim != 2:
            raise CatfastError(f"{source} has shape {array.shape}. Use (rows, columns).")
        header, columns = [""] * array.shape[1], [_from_python(column) for column in array.T]
    if not columns:
        raise CatfastError(f"{source} has no columns. Check how it was read.")
    names = column_names(header, source, notify)
    return _table(source, names, columns, 0, decimal, has_header=any(header))


def _from_python(column: Any) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Numbers and text in one column.
        return pa.array([None if cell is None else str(cell) for cell in column], pa.string())


def _table(
    source: str,
    names: list[str],
    columns: Sequence[Any],
    rows_before: int,
    decimal: str | None,
    has_header: bool = True,
) -> Table:
    plain = {name: _plain(column) for name, column in zip(names, columns, strict=True)}
    rows = np.arange(len(columns[0])) + rows_before + 1
    return Table(source, plain, rows, has_header, decimal)


def _plain(column: Any) -> pa.Array:
    """As numbers or as text, so that a typed column means what it would in a CSV file."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        column = column.cast(kind).cast(pa.float64())
    elif pa.types.is_integer(kind):
        column = column.cast(kind)
    else:
        try:
            column = column.cast(pa.large_string())
        except pa.ArrowException:  # Lists, structures and bytes are no features.
            return pa.nulls(len(column), pa.large_string())
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
