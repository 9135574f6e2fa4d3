"""python -m catfast.evaluate"""

import json
from typing import Annotated

from typer import Option

from catfast.commands import app, options
from catfast.commands.text import note, say, say_classes, say_scores


def evaluate(
    model: options.ModelFile,
    data: Annotated[
        str, Option(metavar="SOURCE", help="Labelled data. If it has a test part, that is used.")
    ],
    label: options.Label = None,
    threshold: options.Threshold = None,
    as_json: Annotated[bool, Option("--json", help="Write the scores as JSON.")] = False,
    device: options.Device = "cpu",
    memory_budget: options.MemoryBudget = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    missing: options.Missing = None,
) -> None:
    """Score a saved model on labelled data."""
    from catfast.classifier import load

    classifier = load(model, device, note)
    scores = classifier.evaluate(
        data,
        threshold,
        label=label,
        memory_budget=memory_budget,
        encoding=encoding,
        sheet=sheet,
        header=header,
        decimal=decimal,
        missing=missing,
        notify=note,
    )
    if as_json:
        print(json.dumps(scores, indent=2))
        return
    say_classes(scores["classes"])
    skipped = f" ({len(scores['skipped']):,} more were skipped)" if scores["skipped"] else ""
    say(f"Scores on {scores['count']:,} examples of {data}{skipped}")
    say_scores({classifier.kind: scores, "baseline": scores["baseline"]})


if __name__ == "__main__":
    app.run(evaluate)
