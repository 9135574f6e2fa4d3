"""What makes two runs the same run, and what an earlier one left in the folder."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from catfast.data.disk import Pixels, blocks
from catfast.errors import CatfastError
from catfast.training import checkpoints
from catfast.training.checkpoints import Snapshot


@dataclass(frozen=True)
class Earlier:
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


def identity(
    options: dict[str, Any], features: Mapping[str, Pixels], targets: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """The data counts by its contents as the models see them, so its files may move."""
    digests = {}
    for part, array in features.items():
        digest = hashlib.sha256(str(array.shape).encode())
        digest.update(targets[part].astype(np.uint8).tobytes())
        for block in blocks(array):
            digest.update(np.ascontiguousarray(block).data)
        digests[part] = digest.hexdigest()
    return json.loads(json.dumps({"options": options, "data": digests}, default=str))


def find_earlier(folder: Path, run: dict[str, Any], overwrite: bool) -> Earlier:
    """Refuses a folder that holds another run."""
    if (folder / checkpoints.FILE_NAME).exists():
        saved, snapshots = checkpoints.decode(folder / checkpoints.FILE_NAME)
        _require_same(folder, saved, run)
        return Earlier(snapshots)
    try:
        metrics = json.loads((folder / "metrics.json").read_bytes())
        saved = metrics["run"]
    except FileNotFoundError:
        return Earlier()
    except (OSError, ValueError, KeyError, TypeError):
        metrics, saved = None, {"options": {}, "data": {}}
    if overwrite and saved != run:  # The run to be replaced, since its successor has saved nothing.
        return Earlier()
    _require_same(folder, saved, run)
    return Earlier(metrics=metrics)


def _require_same(folder: Path, saved: dict[str, Any], run: dict[str, Any]) -> None:
    def shown(value: object) -> str:
        return "the default" if value is None else json.dumps(value)

    differences = [
        f"{name.replace('_', '-')} was {shown(before)} and is now {shown(run['options'].get(name))}"
        for name, before in saved["options"].items()
        if run["options"].get(name) != before
    ]
    parts = [
        p for p in {**saved["data"], **run["data"]} if saved["data"].get(p) != run["data"].get(p)
    ]
    if parts and "seed" not in " ".join(differences):  # The seed also decides the split.
        differences.append(f"the data is not the same ({', '.join(parts)})")
    if differences:
        raise CatfastError(
            f"Cannot resume the run in {folder}: {'; '.join(differences)}. Use that run's data "
            "and options, or start a new run with another --out."
        )
