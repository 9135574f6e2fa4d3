"""What makes two runs the same run, and what an earlier one left in the folder."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from catfast.data.disk import blocks
from catfast.data.options import ReadOptions
from catfast.data.protocol import IMAGE, input_kind
from catfast.data.sparse import SparseRows
from catfast.errors import CatfastError, listing
from catfast.models.kinds import kind_named
from catfast.options import declared
from catfast.runs.experiment import Experiment
from catfast.runs.options import FitOptions
from catfast.training import checkpoints, ranks
from catfast.training.checkpoints import Snapshot
from catfast.training.observer import Observer


@dataclass(frozen=True)
class ResumeState:
    run: dict[str, Any] | None = None
    """As `identity` gave it, if the folder holds a run."""
    shape: Sequence[int] = ()
    """Of one example, if it is recorded."""
    snapshots: dict[str, Snapshot] = field(default_factory=dict)
    metrics: dict[str, Any] | None = None
    """Present if the run had finished, and they can be read."""
    is_finished: bool = False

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


def read_resume_state(folder: Path) -> ResumeState:
    if (folder / checkpoints.FILE_NAME).exists():
        run, snapshots = checkpoints.decode(folder / checkpoints.FILE_NAME)
        networks = (snapshot.recipe.architecture for snapshot in snapshots.values())
        shapes = (each.input_shape for each in networks if not kind_named(each.kind).photo_side)
        return ResumeState(run, next(shapes, ()), snapshots)
    try:
        metrics = json.loads((folder / "metrics.json").read_bytes())
        return ResumeState(metrics["run"], metrics["data"]["shape"], {}, metrics, is_finished=True)
    except FileNotFoundError:
        return ResumeState()
    except (OSError, ValueError, KeyError, TypeError):
        return ResumeState({"options": {}, "data": {}}, is_finished=True)


def experiment_like(
    earlier: ResumeState,
    options: FitOptions,
    reading: ReadOptions,
    device: torch.device,
    observer: Observer,
) -> Experiment:
    """What the user leaves open follows the earlier run, whatever the defaults are by now."""
    if earlier.run is None or (earlier.is_finished and options.overwrite):
        return Experiment(options, reading, device, observer)
    options = replace(options, model=options.model or earlier.run["options"].get("model"))
    if earlier.shape and input_kind(earlier.shape) == IMAGE:
        reading = replace(reading, resumed_side=earlier.shape[0])
    experiment = Experiment(options, reading, device, observer)
    unused = experiment.dataset.preprocessing.columns_beyond(earlier.shape)
    if unused and identity(experiment)["data"] != earlier.run["data"]:
        del experiment
        reading.notice(f"The earlier run did without {listing(unused, 20)}, as with --ignore.")
        reading = replace(reading, ignore=[*reading.ignore, *unused])
        return Experiment(options, reading, device, observer)
    return experiment


def require_same(
    earlier: ResumeState, folder: Path, run: dict[str, Any], overwrite: bool
) -> ResumeState:
    """What there is to go on from. Refuses a folder that holds another run."""
    if earlier.run is None or not (differences := _differences(earlier.run, run)):
        return earlier
    if overwrite and earlier.is_finished:  # The run to be replaced: its successor saved nothing.
        return ResumeState()
    raise CatfastError(
        f"Cannot resume the run in {folder}: {'; '.join(differences)}. Use that run's data, "
        "options and release of catfast. To start again, give --overwrite in place of --resume, "
        "or another --out."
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
