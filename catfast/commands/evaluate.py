"""catfast evaluate"""

import json
from typing import Annotated, Any

from typer import Option

from catfast.commands.options import ModelFile, with_options
from catfast.commands.text import say, say_classes, say_notice, write_output
from catfast.data.options import FileOptions, ReadOptions
from catfast.inference.options import Device, Threshold
from catfast.options import declared

_READING = ["label", "group", "memory_budget", *declared(FileOptions)]


@with_options(ReadOptions, _READING, first=["model", "data", "label"])
def evaluate(
    model: ModelFile,
    data: Annotated[
        str, Option(metavar="SOURCE", help="Labelled data. If it has a test part, that is used.")
    ],
    threshold: Threshold = None,
    as_json: Annotated[bool, Option("--json", help="Write the scores as JSON.")] = False,
    device: Device = "cpu",
    **reading: Any,
) -> None:
    """Score a saved model on labelled data."""
    from catfast.commands.scores import say_scores
    from catfast.inference.classifier import load

    classifier = load(model, device, say_notice)
    scores = classifier.evaluate(data, threshold, **reading, notice=say_notice)
    if as_json:
        write_output(json.dumps(scores, indent=2) + "\n")
        return
    say_classes(scores["classes"])
    skipped = f" ({len(scores['skipped']):,} more were skipped)" if scores["skipped"] else ""
    say(f"Scores on {scores['count']:,} examples of {data}{skipped}")
    say_scores({classifier.kind: scores, "baseline": scores["baseline"]})
