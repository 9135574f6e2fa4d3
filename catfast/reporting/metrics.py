"""Scores of a binary classifier, and whether two of them differ by more than chance."""

import math
from typing import Any, NamedTuple

import numpy as np

from catfast.data.labels import Classes
from catfast.errors import CatfastError

_Z_95 = 1.959963984540054


class Curve(NamedTuple):
    """For each different score, from the highest down: the counts at that score and above."""

    scores: np.ndarray
    true_positives: np.ndarray
    false_positives: np.ndarray

    @property
    def recall(self) -> np.ndarray:
        return self.true_positives / self.true_positives[-1]

    @property
    def precision(self) -> np.ndarray:
        return self.true_positives / (self.true_positives + self.false_positives)

    @property
    def false_positive_rate(self) -> np.ndarray:
        return self.false_positives / self.false_positives[-1]


def sigmoid(logits: np.ndarray) -> np.ndarray:
    small = np.exp(-np.abs(logits))
    return np.where(logits >= 0, 1, small) / (1 + small)


def curve(targets: np.ndarray, scores: np.ndarray) -> Curve:
    order = np.argsort(-scores)
    scores = scores[order]
    ends = np.append(np.flatnonzero(np.diff(scores)), len(scores) - 1)
    true_positives = np.cumsum(targets[order], dtype=np.int64)[ends]
    return Curve(scores[ends], true_positives, ends + 1 - true_positives)


def score(targets: np.ndarray, logits: np.ndarray, threshold: float) -> dict[str, Any]:
    """A score that the data leaves undefined, such as ROC AUC with one class, is None."""
    predicted = sigmoid(logits) > threshold
    tn, fp, fn, tp = np.bincount(2 * targets + predicted, minlength=4).tolist()
    recall, specificity = _ratio(tp, tp + fn), _ratio(tn, tn + fp)
    balanced_accuracy = roc_auc = pr_auc = None
    if recall is not None and specificity is not None:
        balanced_accuracy = (recall + specificity) / 2
        counts = curve(targets, logits)
        gained = np.diff(counts.recall, prepend=0)
        widths = np.diff(counts.false_positive_rate, prepend=0)
        roc_auc = float((widths * (counts.recall - gained / 2)).sum())
        pr_auc = float((gained * counts.precision).sum())
    return {
        "count": len(targets),
        "accuracy": (tn + tp) / len(targets),
        "accuracy_interval": wilson_interval(tn + tp, len(targets)),
        "balanced_accuracy": balanced_accuracy,
        "precision": _ratio(tp, tp + fp),
        "recall": recall,
        "f1": _ratio(2 * tp, 2 * tp + fp + fn),
        "roc_auc": roc_auc,
        "pr_auc": pr_auc,
        "loss": float(np.logaddexp(0, np.where(targets, -logits, logits)).mean()),
        "confusion_matrix": [[tn, fp], [fn, tp]],
    }


def baseline_logits(targets: np.ndarray) -> np.ndarray:
    """The best that one answer for all of these examples can do: their share of positives."""
    share = np.clip(targets.mean(), 1e-12, 1 - 1e-12)
    return np.full(len(targets), math.log(share / (1 - share)))


def majority_baseline(targets: np.ndarray, classes: Classes) -> dict[str, Any]:
    answer = classes.positive if targets.mean() > 0.5 else classes.negative
    return {"answer": answer, **score(targets, baseline_logits(targets), 0.5)}


def wilson_interval(right: int, count: int) -> list[float]:
    centre = right + _Z_95**2 / 2
    spread = _Z_95 * math.sqrt(right * (count - right) / count + _Z_95**2 / 4)
    return [min(max((centre + side * spread) / (count + _Z_95**2), 0), 1) for side in (-1, 1)]


def mcnemar(first_right: np.ndarray, second_right: np.ndarray) -> dict[str, Any]:
    """The exact two-sided test on the examples that just one of two models gets right."""
    first = int((first_right & ~second_right).sum())
    second = int((second_right & ~first_right).sum())
    count = first + second
    wins = np.arange(1, min(first, second) + 1)
    log_ways = np.concatenate([[0], np.cumsum(np.log((count - wins + 1) / wins))])
    p_value = min(1.0, 2 * float(np.exp(log_ways - count * math.log(2)).sum()))
    return {"only_right": [first, second], "p_value": p_value, "exceeds_chance": p_value < 0.05}


def threshold_for(
    targets: np.ndarray, probabilities: np.ndarray, measure: str, wanted: float
) -> tuple[float, float]:
    """The threshold that gives the wanted precision or recall with the most of the other.

    Also returns the value reached, which for precision may fall short.
    """
    counts = curve(targets, probabilities)
    reached, other = counts.precision, counts.recall
    if measure == "recall":
        reached, other = other, reached
    enough = reached >= min(wanted, reached.max())
    best = int(np.where(enough, other, -1).argmax())
    # Halfway to the next score, which leaves a margin on both sides.
    lowest, below = counts.scores[best], np.append(counts.scores, 0)[best + 1]
    return float(min((lowest + below) / 2, np.nextafter(lowest, 0))), float(reached[best])


def check_threshold(threshold: float) -> float:
    if not 0 <= threshold <= 1:
        raise CatfastError(f"--threshold must be a probability from 0 to 1, not {threshold}.")
    return threshold


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
