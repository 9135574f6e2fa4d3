"""What a run knows of one model once it is trained."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from catfast.inference.classifier import Classifier
from catfast.metrics import Answers
from catfast.training.records import Trained


class Fold(NamedTuple):
    rows: np.ndarray
    """As in `Dataset.rows`."""
    answers: Answers
    """Those of the fold's own model, with its own calibration and threshold."""
    raw_logits: np.ndarray


@dataclass(frozen=True)
class Outcome:
    classifier: Classifier
    trained: Trained
    answers: dict[str, Answers]
    """For each part that the model was run on."""
    folds: list[Fold]
    chosen_on: str
    """What calibrated it and set its threshold: cross_validation, validation or train."""
