"""python -m catfast.train"""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from catfast.commands import app, options
from catfast.commands.text import say, say_scores


def train(
    data: Annotated[
        str,
        Option(
            metavar="SOURCE",
            help="A folder of class folders, a table, an HDF5 or npz file, catvnoncat (which is "
            "downloaded), or demo (pictures that catfast draws).",
        ),
    ] = "demo",
    test_data: Annotated[
        str | None,
        Option(metavar="SOURCE", help="Data to score on. [default: a part is held out]"),
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(
            metavar="lr|cnn|pretrained",
            help="Repeat it to compare models. [default: lr and cnn; for tables, lr]",
        ),
    ] = None,
    label: options.Label = None,
    positive: Annotated[
        str | None,
        Option(metavar="CLASS", help="The positive class. Any others together are the negative."),
    ] = None,
    device: options.Device = "auto",
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where to write the results. [default: a new folder in runs/]"),
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier run.")] = False,
    resume: Annotated[
        bool, Option("--resume", help="Go on with a run that was stopped; keep its options.")
    ] = False,
    epochs: Annotated[int | None, Option(metavar="N", help="Passes over the data.")] = None,
    batch_size: Annotated[int | None, Option(metavar="N", help="Examples a step.")] = None,
    lr: Annotated[float | None, Option(metavar="X", help="The peak learning rate.")] = None,
    optimizer: Annotated[
        str | None,
        Option(metavar="adam|sgd|lbfgs", help="[default: adam; for tables, lbfgs]"),
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Fixes the split and the weights.")] = 0,
    augment: Annotated[
        bool, Option(help="Whether training may mirror, move and recolour pictures.")
    ] = True,
    backbone: Annotated[
        str | None, Option(metavar="NAME", help="For pretrained: a timm name or a folder.")
    ] = None,
    image_size: Annotated[
        int | None,
        Option(metavar="N", help="Resize pictures to N x N. [default: at most 64 for photos]"),
    ] = None,
    memory_budget: options.MemoryBudget = None,
    precision: Annotated[
        float | None, Option(metavar="P", help="Choose the threshold for this precision.")
    ] = None,
    recall: Annotated[
        float | None, Option(metavar="R", help="Choose the threshold for this recall.")
    ] = None,
    test_size: Annotated[
        float, Option(metavar="SHARE", help="How much to hold out for testing.")
    ] = 0.2,
    validation_size: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="How much of the rest to hold out for validation. [default: 0.1; 0.2 when "
            "choosing a threshold]",
        ),
    ] = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    missing: options.Missing = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Tables: leave out. Repeatable.")
    ] = None,
    categorical: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Tables: read as categories. Repeatable.")
    ] = None,
    numeric: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Tables: keep as numbers. Repeatable.")
    ] = None,
) -> None:
    """Train models that answer yes or no, and compare them."""
    arguments: dict[str, Any] = dict(locals())
    from catfast.commands.progress import TerminalObserver
    from catfast.reporting.summary import run_scores, scores_title, verdicts
    from catfast.training.observer import SilentObserver
    from catfast.training.run import NEW_FOLDER, fit

    arguments["out"] = out or NEW_FOLDER
    # torchrun sets these. Only its first process speaks.
    arguments["distributed"] = "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
    if arguments["distributed"] and os.environ["RANK"] != "0":
        fit(**arguments, observer=SilentObserver())
        return
    observer = TerminalObserver()
    try:
        run = fit(**arguments, observer=observer)
    finally:
        observer.model_finished()
    files = ", ".join(f"{name}.safetensors" for name in run.models)
    say()
    say(f"Wrote {run.folder}: {files}, report.html, metrics.json")
    say()
    say(scores_title(run.metrics))
    say_scores(run_scores(run.metrics))
    for sentence in verdicts(run.metrics):
        say(sentence)


if __name__ == "__main__":
    app.run(train)
