"""Excel and OpenDocument workbooks."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from catfast.data.options import ReadOptions
from catfast.data.tables.layout import TOP_ROWS, find_layout, known_names, to_tables
from catfast.data.tables.table import Table
from catfast.data.text import name_key
from catfast.errors import CatfastError, listing

# A sheet this many times larger than every other one is the data, and they are notes.
_DOMINANT = 5


def read_spreadsheet(path: Path, options: ReadOptions) -> Iterator[Table]:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            names = _candidates(workbook, path, options)
            sheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python()
                for name in names
            }
            several = len(workbook.sheet_names) > 1
    except CalamineError as error:
        raise CatfastError(
            f"Cannot read {path}: it is empty, damaged, locked with a password or not a workbook "
            f"({error}). Save it again."
        ) from None
    name = _choose(sheets, path, options)
    source = f"{path}[{name}]" if several else str(path)
    rows = sheets[name]
    layout = find_layout(_top(rows), source, options, separator="")
    columns = [_column(cells) for cells in zip(*rows[layout.start :], strict=True)]
    yield from to_tables([columns], layout, source, options)


def _candidates(workbook: CalamineWorkbook, path: Path, options: ReadOptions) -> list[str]:
    names = workbook.sheet_names
    if options.sheet is None:
        return [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    if matches := [name for name in names if name_key(name) == name_key(str(options.sheet))]:
        return [str(options.sheet)] if options.sheet in matches else matches
    with suppress(ValueError, IndexError):
        return [names[int(options.sheet)]]
    raise CatfastError(
        f"{path} has no sheet {options.sheet!r}. Give --sheet one of {listing(names, 20)}."
    )


def _choose(sheets: dict[str, list[list[Any]]], path: Path, options: ReadOptions) -> str:
    """The sheet that has the expected columns or, of several, by far the most cells."""
    known = known_names(options)
    sizes = {name: len(rows) * len(rows[0]) for name, rows in sheets.items() if rows}
    if not sizes:
        raise CatfastError(f"{path} has only empty sheets. Check the file, and --sheet.")
    matching = [
        name
        for name in sizes
        if any(known.intersection(map(name_key, row)) for row in _top(sheets[name][:40]))
    ]
    largest, *others = sorted(matching or sizes, key=sizes.__getitem__, reverse=True)
    if others and sizes[largest] < _DOMINANT * sizes[others[0]]:
        raise CatfastError(
            f"{path} has several sheets that could hold the data: {listing([largest, *others])}. "
            "Choose one with --sheet."
        )
    if others:
        options.notice(f"{path}: read the sheet {largest!r}, not {listing(others)}; see --sheet.")
    return largest


def _top(rows: list[list[Any]]) -> list[list[str]]:
    return [[_text(cell) for cell in row] for row in rows[:TOP_ROWS]]


def _text(cell: object) -> str:
    # As 1.2340, a stored number cannot be taken for a thousand and more.
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        return text + "0" if text[-4:-3] == "." and "e" not in text else text
    return str(cell)


def _column(cells: Sequence[Any]) -> pa.Array:
    present = [None if cell == "" else cell for cell in cells]
    if set(map(type, present)) <= {float, int, type(None)}:
        return pa.array(present, pa.float64())
    return pa.array([None if cell is None else _text(cell) for cell in present], pa.string())
