"""catfast predict"""

import io
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from catfast.commands.options import ModelFile, with_options
from catfast.commands.text import printable, say_aside, say_notice, write_output
from catfast.data.options import FileOptions, ReadOptions
from catfast.errors import CatfastError
from catfast.inference.options import Device, Threshold
from catfast.reporting.cells import csv_cell


@with_options(FileOptions)
def predict(
    model: ModelFile,
    inputs: Annotated[
        list[Path],
        Argument(metavar="INPUT...", help="Photos, folders, tables, or texts, one a line."),
    ],
    threshold: Threshold = None,
    id_column: Annotated[
        str | None, Option("--id", metavar="COLUMN", help="Tables: name each row by this column.")
    ] = None,
    explain: Annotated[
        bool,
        Option("--explain", help="Add three reasons to a row, or show where the model looked."),
    ] = False,
    out: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="For explained pictures. [default: explanations]"),
    ] = None,
    device: Device = "cpu",
    **reading: Any,
) -> None:
    """Write CSV with each input, its probability of being positive, and its label."""
    from catfast.data.examples import Skipped
    from catfast.data.protocol import MOST_REASONS
    from catfast.data.sources import existing
    from catfast.inference.classifier import load

    classifier = load(model, device, say_notice)
    threshold = classifier.threshold_or(threshold)
    options = ReadOptions(**reading, notice=say_notice)
    named = {str(existing(path)) for path in inputs}
    folder, header = None, "input,probability,label"
    if explain and classifier.preprocessing.can_explain:
        from catfast.reporting.explanations import ExplanationFolder

        folder = ExplanationFolder(out or Path("explanations"), map(Path, named))
        header += ",explanation"
    elif out:
        raise CatfastError(f"--out is for --explain on pictures. To save the answers, add: > {out}")
    elif explain:
        header += "".join(f",reason_{number + 1}" for number in range(MOST_REASONS))
    cell = _on_screen if sys.stdout.isatty() else csv_cell
    labels = list(map(cell, classifier.classes.names))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")

    answered, skipped = 0, list[str]()
    for item in classifier.stream(inputs, options):
        if isinstance(item, Skipped):
            say_notice(str(item))
            skipped.append(item.name)
            continue
        batch, probabilities = item
        names = classifier.preprocessing.names(batch, id_column, cell)
        rows = zip(names, probabilities.tolist(), strict=True)
        lines = [f"{name},{p:.6g},{labels[p > threshold]}" for name, p in rows]
        if folder:
            shown = classifier.explain(batch, probabilities > threshold, options, large=True)
            files = (cell(str(folder.write(each))) for each in shown)
            lines = list(map(",".join, zip(lines, files, strict=True)))
        elif explain:
            is_positive, evidence = probabilities > threshold, classifier.evidence
            reasons = classifier.preprocessing.reasons(batch, evidence, is_positive, options)
            lines = [
                ",".join([line, *map(cell, map(str, row))]) + "," * (MOST_REASONS - len(row))
                for line, row in zip(lines, reasons, strict=True)
            ]
        write_output("\n".join(lines if answered else [header, *lines]) + "\n")
        answered += len(batch)
    unreadable = f", skipped {len(skipped):,} unreadable" if skipped else ""
    say_aside(
        f"Answered {answered:,}{unreadable}. The probability is that of "
        f"{classifier.classes.positive!r}, the positive class."
    )
    if named.intersection(skipped) or not answered:
        raise Exit(1)


def _on_screen(text: str) -> str:
    return csv_cell(printable(text))
