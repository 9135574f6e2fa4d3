"""Keeping a run's state so that it can go on. docs/checkpoints.md specifies the file."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from catfast.errors import CatfastError, OnNotice
from catfast.files import write_atomically
from catfast.inference import model_file
from catfast.models.recipe import Recipe
from catfast.schema import Schema, Stored
from catfast.training.records import Progress
from catfast.training.signals import Signals

FILE_NAME = "checkpoint.safetensors"
FORMAT = model_file.Format("catfast-checkpoint", "checkpoint", "Start again with --overwrite.")

_SHORTEST_INTERVAL = 1.0
_MOST_OF_THE_TIME = 0.01


@dataclass(frozen=True)
class Snapshot(Stored):
    """One model after so many steps."""

    recipe: Recipe
    """Saved, so that a run goes on as it began even if the defaults have changed since."""
    steps: int
    loss_sum: float
    history: tuple[Progress, ...]
    tensors: dict[str, np.ndarray]
    seconds: float = 0.0

    schema = Schema(
        recipe=Recipe, steps=int, loss_sum=float, history=tuple[Progress, ...], seconds=float
    )


def encode(run: dict[str, Any], snapshots: dict[str, Snapshot]) -> bytes:
    models = {kind: each.to_dict() for kind, each in snapshots.items()}
    tensors = {
        f"{kind}/{name}": array
        for kind, each in snapshots.items()
        for name, array in each.tensors.items()
    }
    return model_file.encode({"run": run, "models": models}, tensors, FORMAT)


def decode(path: Path) -> tuple[dict[str, Any], dict[str, Snapshot]]:
    description, tensors = model_file.decode(path, FORMAT)
    snapshots = {}
    for kind, saved in description["models"].items():
        own = {
            name.split("/", 1)[1]: t for name, t in tensors.items() if name.startswith(f"{kind}/")
        }
        snapshots[kind] = Snapshot.from_dict(saved, tensors=own)
    return description["run"], snapshots


class Checkpoints:
    """The latest snapshot of each model, and the file that they go to now and then.

    Without a folder it only passes snapshots on, as on every rank but the first.
    """

    def __init__(
        self,
        folder: Path | None = None,
        run: dict[str, Any] | None = None,
        snapshots: dict[str, Snapshot] | None = None,
    ) -> None:
        self.path = folder and folder / FILE_NAME
        self.signals = Signals()
        self.fold: int | None = None
        """While it is set, the models are those of this fold."""
        self._run, self._snapshots = run or {}, snapshots or {}
        self._unwritten = False
        self._due = time.monotonic() + _SHORTEST_INTERVAL
        self._kind, self._origin = "", 0.0

    def begin(self, kind: str) -> Snapshot | None:
        """Turn to the next model, and give what an earlier run reached with it."""
        self._kind = f"{kind} of fold {self.fold}" if self.fold else kind
        self._origin = time.perf_counter() - (self.latest.seconds if self.latest else 0)
        return self.latest

    @property
    def latest(self) -> Snapshot | None:
        return self._snapshots.get(self._kind)

    @property
    def seconds(self) -> float:
        """Spent on this model, earlier runs included."""
        return time.perf_counter() - self._origin

    def wants_snapshot(self) -> bool:
        return bool(self.signals.received or (self.path and time.monotonic() >= self._due))

    def keep(self, take: Callable[[], Snapshot]) -> None:
        if not self.path:
            return
        started = time.monotonic()
        self._snapshots[self._kind] = replace(take(), seconds=self.seconds)
        self._unwritten = True
        if started >= self._due:
            self.write()
            cost = time.monotonic() - started
            self._due = time.monotonic() + max(_SHORTEST_INTERVAL, cost / _MOST_OF_THE_TIME)

    @contextmanager
    def guarding(self, notice: OnNotice) -> Iterator[None]:
        """Write what is kept if the run stops, and remove the file if it finishes."""
        if self.path and not self._snapshots:  # Nothing is resumed, so any file there is replaced.
            self.path.unlink(missing_ok=True)
        try:
            yield
        except BaseException as stop:
            try:
                if self._unwritten:
                    self.write()
            except CatfastError as error:  # The first trouble is the one to raise.
                if str(error) != str(stop):
                    notice(str(error))
            if self.path and self.path.exists():
                notice(
                    f"The last good state is in {self.path}. To go on, repeat the command with "
                    "--resume; to start again there, add --overwrite."
                )
            raise
        if self.path:
            self.path.unlink(missing_ok=True)

    def write(self) -> None:
        if self.path:
            write_atomically({self.path: encode(self._run, self._snapshots)})
            self._unwritten = False
