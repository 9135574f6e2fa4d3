"""catfast train"""

import os
from typing import Any

from catfast.commands.options import with_options
from catfast.commands.text import say
from catfast.runs.options import NEW_FOLDER, FitOptions
from catfast.training.observer import SilentObserver


@with_options(FitOptions, first=["data", "test_data", "model", "label"])
def train(**options: Any) -> None:
    """Train models that answer yes or no, and compare them."""
    from catfast.commands.progress import TerminalObserver
    from catfast.commands.scores import say_results
    from catfast.runs.fit import fit

    options["out"] = options["out"] or NEW_FOLDER
    # torchrun sets these. Only its first process speaks.
    options["distributed"] = "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
    if options["distributed"] and os.environ["RANK"] != "0":
        fit(**options, observer=SilentObserver())
        return
    observer = TerminalObserver()
    try:
        run = fit(**options, observer=observer)
    finally:
        observer.model_finished()
    files = ", ".join(f"{name}.safetensors" for name in run.models)
    say()
    say(f"Wrote {run.folder}: {files}, report.html, predictions.csv, metrics.json")
    say_results(run.metrics)
