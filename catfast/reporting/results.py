"""What a run found, and its form as metrics.json."""

from dataclasses import asdict, dataclass
from itertools import combinations
from typing import Any

import numpy as np

from catfast.classifier import Classifier
from catfast.data.dataset import Dataset
from catfast.data.examples import PARTS
from catfast.reporting.metrics import baseline_logits, majority_baseline, mcnemar, score, sigmoid
from catfast.training.records import Trained


@dataclass(frozen=True)
class Outcome:
    classifier: Classifier
    trained: Trained
    logits: dict[str, np.ndarray]
    """For each part of the data that was scored."""

    def is_positive(self, part: str) -> np.ndarray:
        return sigmoid(self.logits[part]) > self.classifier.threshold


def scored_part(dataset: Dataset) -> str:
    """The part that the results are about: test, if there is one."""
    return next(part for part in reversed(PARTS) if part in dataset.parts)


def data_facts(dataset: Dataset) -> dict[str, Any]:
    return {
        "source": dataset.name,
        "classes": [dataset.classes.negative, dataset.classes.positive],
        "label": dataset.parts["train"].label_column,
        "shape": list(dataset.preprocessing.shape),
        **{part: dataset.count(part) for part in PARTS},
        "positives": {part: int(targets.sum()) for part, targets in dataset.targets.items()},
        "skipped": [asdict(item) for item in dataset.skipped],
        "left_out_columns": dataset.left_out,
        "identical_across_splits": [list(pair) for pair in dataset.shared],
    }


def model_results(dataset: Dataset, outcomes: dict[str, Outcome]) -> dict[str, Any]:
    part = scored_part(dataset)
    targets = dataset.targets[part]
    # The usual order is from the simplest model up, and a comparison names the newcomer first.
    right = {"baseline": (baseline_logits(targets) > 0) == targets}
    right |= {name: outcome.is_positive(part) == targets for name, outcome in outcomes.items()}
    return {
        "scored_on": part,
        "models": {name: _model_facts(dataset, outcome) for name, outcome in outcomes.items()},
        "baseline": majority_baseline(targets, dataset.classes),
        "comparisons": [
            {"models": [later, earlier], **mcnemar(right[later], right[earlier])}
            for earlier, later in combinations(right, 2)
            if part != "train"
        ],
    }


def _model_facts(dataset: Dataset, outcome: Outcome) -> dict[str, Any]:
    threshold = outcome.classifier.threshold
    scores = {
        part: score(dataset.targets[part], logits, threshold)
        for part, logits in outcome.logits.items()
    }
    return {
        "seconds": outcome.trained.seconds,
        "parameters": sum(tensor.numel() for tensor in outcome.trained.module.parameters()),
        "settings": asdict(outcome.trained.settings),
        "threshold": threshold,
        "validation": None,
        "test": None,
        **scores,
        "history": [asdict(progress) for progress in outcome.trained.history],
    }
