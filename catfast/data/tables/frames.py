"""Tables whose columns have types already: Parquet files, DataFrames and arrays."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from catfast.data.options import ReadOptions
from catfast.data.tables.extensions import without_extension
from catfast.data.tables.table import Table, column_names, is_readable
from catfast.errors import CatfastError, OnNotice, notice_as_warning

_CELLS_PER_BATCH = 1 << 20


def read_parquet(path: Path, options: ReadOptions) -> Iterator[Table]:
    import pyarrow.parquet

    try:
        with path.open("rb") as stream:
            file = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
            stored = [name for name in file.schema_arrow.names if "__index_level_" not in name]
            names = column_names(stored, str(path), options.notice)
            # Parquet itself keeps only categories of text.
            described = (file.schema_arrow.pandas_metadata or {}).get("columns", ())
            declared = {c["name"] for c in described if c["pandas_type"] == "categorical"}
            count = 0
            for batch in file.iter_batches(
                max(_CELLS_PER_BATCH // len(names), 256), columns=stored
            ):
                columns = [
                    _stored_column(column, field, field.name in declared)
                    for field, column in zip(batch.schema, batch.columns, strict=True)
                ]
                yield _table(str(path), names, columns, count, options.decimal)
                count += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise CatfastError(
            f"Cannot read {path}: it is truncated, damaged or not a Parquet file ({error}). Copy "
            "or export it again."
        ) from None


def _stored_column(column: pa.Array, field: pa.Field, is_categorical: bool) -> pa.Array:
    column = without_extension(column, field.metadata)
    return column.dictionary_encode() if is_categorical and is_readable(column) else column


def is_frame(data: object) -> bool:
    return hasattr(data, "columns") or hasattr(data, "__arrow_c_stream__")


def from_frame(
    data: Any, source: str, decimal: str | None = None, notice: OnNotice = notice_as_warning
) -> Table:
    """From pandas, anything that speaks Arrow, such as Polars, a dict of columns, or rows."""
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if hasattr(data, "iloc") or isinstance(data, Mapping):
        keys = list(data.keys())
        header = ["" if keys == list(range(len(keys))) else str(key) for key in keys]
        columns = [_from_python(column) for _, column in data.items()]
    elif is_frame(data):
        try:
            table = pa.table(data)
        except pa.ArrowException as error:
            raise CatfastError(
                f"{source} has a column of a type that Arrow lacks ({error}). Convert it to "
                "floats or text."
            ) from None
        header, columns = table.column_names, table.columns
    else:
        array = np.asarray(data, object if isinstance(data, list | tuple) else None)
        if array.ndim != 2:
            raise CatfastError(f"{source} has shape {array.shape}. Use (rows, columns).")
        header, columns = [""] * array.shape[1], [_from_python(column) for column in array.T]
    if not columns:
        raise CatfastError(f"{source} has no columns. Check how it was read.")
    if len(lengths := {len(column) for column in columns}) > 1:
        raise CatfastError(
            f"{source} has columns of {min(lengths):,} and of {max(lengths):,} values. Give each "
            "column one value for every row."
        )
    names = column_names(header, source, notice)
    return _table(source, names, columns, 0, decimal, has_header=any(header))


def _from_python(column: Any) -> pa.Array:
    if not hasattr(column, "iloc") and hasattr(column, "detach"):  # A tensor.
        column = column.numpy(force=True)
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):
        # Numbers and text in one column, or half an emoji.
        cells = [None if cell is None else str(cell).encode(errors="replace") for cell in column]
        return pa.array(cells, pa.string())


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
    return Table(source, plain, rows, has_header, decimal, is_typed=True)


def _plain(column: Any) -> pa.Array:
    """As text, unless its type says more than its text would: numbers, flags, categories."""
    if isinstance(column, pa.ChunkedArray):
        chunks = [_plain(chunk) for chunk in column.chunks] or [pa.nulls(0, pa.large_string())]
        if len({chunk.type for chunk in chunks}) == 1:
            return pa.concat_arrays(chunks) if len(chunks) > 1 else chunks[0]
        return column.combine_chunks()
    column = without_extension(column)
    kind = column.type
    if pa.types.is_dictionary(kind):
        values = _plain(column.dictionary).take(column.indices)
        return values.dictionary_encode() if is_readable(values) else values
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return column.cast(pa.float64())
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_duration(kind):
        return column
    try:
        return column.cast(pa.large_string())
    except pa.ArrowException:  # Lists, structures and bytes.
        if kind != pa.binary(16):
            return column
        uuids = [each and str(UUID(bytes=each)) for each in column.to_pylist()]
        return pa.array(uuids, pa.large_string())
