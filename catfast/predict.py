"""python -m catfast.predict"""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from catfast.commands import app, options
from catfast.commands.text import csv_cell, note, notice, printable

if TYPE_CHECKING:
    from catfast.data.pictures import Pictures
    from catfast.data.tables.table import Table


def predict(
    model: options.ModelFile,
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Photos, folders of photos, or tables.")
    ],
    threshold: options.Threshold = None,
    id_column: Annotated[
        str | None,
        Option("--id", metavar="COLUMN", help="Tables: name each row by this column."),
    ] = None,
    device: options.Device = "cpu",
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    missing: options.Missing = None,
) -> None:
    """Write CSV with each input, its probability of being positive, and its label."""
    from catfast.classifier import load
    from catfast.data.examples import Skipped
    from catfast.data.options import ReadOptions
    from catfast.data.sources import existing

    classifier = load(model, device, note)
    threshold = classifier.threshold_or(threshold)
    reading = ReadOptions(None, encoding, sheet, header, decimal, tuple(missing or ()), notify=note)
    named = {str(existing(path)) for path in inputs}
    labels = [_cell(classifier.classes.negative), _cell(classifier.classes.positive)]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")

    answered = skipped = 0
    failed = False
    for item in classifier.stream(inputs, reading):
        if isinstance(item, Skipped):
            note(f"Skipped {item.name}: {item.reason}.")
            skipped += 1
            failed |= item.name in named
            continue
        batch, probabilities = item
        rows = zip(_names(batch, id_column), probabilities.tolist(), strict=True)
        lines = "".join([f"{name},{p:.6g},{labels[p > threshold]}\n" for name, p in rows])
        sys.stdout.write(lines if answered else "input,probability,label\n" + lines)
        sys.stdout.flush()
        answered += len(batch)
    unreadable = f", skipped {skipped:,} unreadable" if skipped else ""
    notice(
        f"Answered {answered:,}{unreadable}. The probability is that of "
        f"{classifier.classes.positive!r}, the positive class."
    )
    if failed or not answered:
        raise Exit(1)


def _cell(text: str) -> str:
    return csv_cell(printable(text) if sys.stdout.isatty() else text)


def _names(batch: "Pictures | Table", id_column: str | None) -> list[str]:
    from catfast.data.pictures import Pictures

    if isinstance(batch, Pictures):
        return list(map(_cell, batch.names))
    if id_column is not None:
        texts, codes = batch.spellings(batch.find(id_column, "--id"))
        cells = list(map(_cell, texts))
        return [cells[code] for code in codes.tolist()]
    before, _, after = _cell(f"{batch.source}:0").rpartition("0")
    return [f"{before}{row}{after}" for row in batch.rows.tolist()]


if __name__ == "__main__":
    app.run(predict)
