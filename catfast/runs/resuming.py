"""What makes two runs the same run, and what an earlier one left in the folder."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from catfast.data.disk import blocks
from catfast.data.sparse import SparseRows
from catfast.errors import CatfastError, listing
from catfast.options import declared
from catfast.runs.experiment import Experiment
from catfast.runs.options import FitOptions
from catfast.training import checkpoints, ranks
from catfast.training.checkpoints import Snapshot


@dataclass(frozen=True)
class ResumeState:
    snapshots: dict[str, Snapshot] = field(default_factory=dict)
    metrics: dict[str, Any] | None = None
    """Present if the run had finished."""

    def summary(self, folder: Path) -> str:
        if self.metrics:
            return f"The run in {folder} had already finished."
        reached = [f"{kind} after step {each.steps:,}" for kind, each in self.snapshots.items()]
        if not reached:
            return f"{folder} holds nothing to resume, so the run starts from the beginning."
        return f"Resuming the run in {folder}: {', '.join(reached)}."


def identity(experiment: Experiment) -> dict[str, Any]:
    """The data counts by its contents as the models see them, so its files may move."""
    compared = [name for name, option in declared(FitOptions).items() if option.compared]
    options = {
        "model": experiment.names,
        **{name: getattr(experiment.options, name) for name in compared},
        "device": experiment.device.type,
        "ranks": ranks.count(),
    }
    digests, targets = {}, experiment.dataset.targets
    for part, array in experiment.features.items():
        digest = hashlib.sha256(str(array.shape).encode())
        digest.update(targets[part].astype(np.uint8).tobytes())
        for block in array.arrays() if isinstance(array, SparseRows) else blocks(array):
            digest.update(np.ascontiguousarray(block).data)
        digests[part] = digest.hexdigest()
    # Features and targets are the same whatever the units and names, but the saved models are not.
    preprocessing = json.dumps(experiment.dataset.preprocessing.to_dict()).encode()
    run = {
        "options": options,
        "data": digests,
        "classes": experiment.dataset.classes.names,
        "preprocessing": hashlib.sha256(preprocessing).hexdigest(),
    }
    return json.loads(json.dumps(run, default=str))


def read_resume_state(folder: Path, run: dict[str, Any], overwrite: bool) -> ResumeState:
    """Refuses a folder that holds another run."""
    if (folder / checkpoints.FILE_NAME).exists():
        saved, snapshots = checkpoints.decode(folder / checkpoints.FILE_NAME)
        _require_same(folder, saved, run)
        return ResumeState(snapshots)
    try:
        metrics = json.loads((folder / "metrics.json").read_bytes())
        saved = metrics["run"]
    except FileNotFoundError:
        return ResumeState()
    except (OSError, ValueError, KeyError, TypeError):
        metrics, saved = None, {"options": {}, "data": {}}
    # The run to be replaced, since its successor has saved nothing.
    if overwrite and _differences(saved, run):
        return ResumeState()
    _require_same(folder, saved, run)
    return ResumeState(metrics=metrics)


def _require_same(folder: Path, saved: dict[str, Any], run: dict[str, Any]) -> None:
    if differences := _differences(saved, run):
        raise CatfastError(
            f"Cannot resume the run in {folder}: {'; '.join(differences)}. Use that run's data "
            "and options, or start a new run with another --out."
        )


def _differences(saved: dict[str, Any], run: dict[str, Any]) -> list[str]:
    """What an earlier release did not record cannot differ."""
    saved = run | saved

    def shown(value: object) -> str:
        return "the default" if value is None else json.dumps(value)

    differences = [
        f"{name.replace('_', '-')} was {shown(before)} and is now {shown(now)}"
        for name, now in run["options"].items()
        if (before := saved["options"].get(name)) != now
    ]
    parts = [
        p for p in {**saved["data"], **run["data"]} if saved["data"].get(p) != run["data"].get(p)
    ]
    if parts and "seed" not in " ".join(differences):  # The seed also decides the split.
        differences.append(f"the data is not the same ({', '.join(parts)})")
    if not parts and saved["preprocessing"] != run["preprocessing"]:
        differences.append("the data's units, names or categories are not the same")
    if saved["classes"] != run["classes"]:
        differences.append(
            f"the classes were {listing(saved['classes'])} and are now {listing(run['classes'])}"
        )
    return differences
