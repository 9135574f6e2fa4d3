"""A training run as the terminal shows it."""

import sys
import time
from typing import TYPE_CHECKING, Any

from catfast.commands.text import say, say_aside, say_classes, say_notice, say_table
from catfast.models.base import Model
from catfast.models.summary import summarise
from catfast.reporting.summary import describe_data
from catfast.training.observer import Observer
from catfast.training.records import Progress

if TYPE_CHECKING:
    import rich.progress

_SECONDS_BETWEEN_LINES = 2


class TerminalObserver(Observer):
    """A progress bar on a terminal; elsewhere, a line now and then."""

    def __init__(self) -> None:
        self._name = self._fold = ""
        self._bar: rich.progress.Progress | None = None
        self._unsaid: str | None = None
        self._said_at = 0.0

    def notice(self, message: str) -> None:
        say_notice(message)

    def run_started(self, facts: dict[str, Any]) -> None:
        say(f"Device:  {facts['device']}")
        say(f"Kernels: {facts['kernels']}")
        say(f"Data:    {facts['data']['source']}: {describe_data(facts['data'])}")
        say_classes(facts["data"]["classes"])

    def fold_started(self, number: int, count: int) -> None:
        self._fold = f", fold {number} of {count}"

    def fold_finished(self) -> None:
        self._fold = ""

    def model_started(self, name: str, module: Model) -> None:
        self._name, self._said_at = name + self._fold, 0.0
        if not self._fold:
            _say_layers(name, module)
        if sys.stderr.isatty():
            self._bar = _start_bar(self._name)

    def progress(self, progress: Progress) -> None:
        losses = f"epoch {progress.epoch}, training loss {progress.train_loss:.4f}"
        if progress.validation_loss is not None:
            losses += f", validation loss {progress.validation_loss:.4f}"
        self._unsaid = f"  {self._name}: {losses}"
        if self._bar:
            (task,) = self._bar.task_ids
            self._bar.update(task, completed=progress.step, total=progress.steps, losses=losses)
        elif time.monotonic() - self._said_at > _SECONDS_BETWEEN_LINES:
            self._say_progress()

    def model_finished(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
        self._say_progress()

    def _say_progress(self) -> None:
        if self._unsaid:
            say_aside(self._unsaid)
        self._unsaid, self._said_at = None, time.monotonic()


def _say_layers(name: str, module: Model) -> None:
    layers = summarise(module)
    say()
    say(f"Model {name}: {sum(layer.parameters for layer in layers):,} parameters")
    rows = [
        [layer.name, " x ".join(map(str, layer.output_shape)), f"{layer.parameters:,}"]
        for layer in layers
    ]
    say_table([["Layer", "Output", "Parameters"], *rows])


def _start_bar(name: str) -> "rich.progress.Progress":
    from rich import console, progress

    bar = progress.Progress(
        f"  {name}",
        progress.BarColumn(bar_width=12),
        progress.TimeRemainingColumn(compact=True),
        "{task.fields[losses]}",
        console=console.Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    )
    bar.add_task(name, total=None, losses="")
    bar.start()
    return bar
