"""Scores of a binary classifier, with their intervals."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np

from catfast.uncertainty import (
    blocks_of,
    count_groups,
    counts_without_each,
    jackknife_variance,
    wilson_interval,
)

_RARE = 0.2
"""The largest share of a class that counts as rare."""
_LEVELS_A_CLASS = 64


class Scores(TypedDict):
    """As metrics.json stores them. None is what the data leaves undefined."""

    count: int
    accuracy: float
    accuracy_interval: list[float]
    balanced_accuracy: float | None
    balanced_accuracy_interval: list[float] | None
    precision: float | None
    precision_interval: list[float] | None
    recall: float | None
    recall_interval: list[float] | None
    f1: float | None
    roc_auc: float | None
    roc_auc_interval: list[float] | None
    pr_auc: float | None
    pr_auc_interval: list[float] | None
    loss: float
    confusion_matrix: list[list[int]]


class Baseline(Scores):
    answer: str


class Answers(NamedTuple):
    """A model's answers beside the truth. Each array has an entry for each example."""

    targets: np.ndarray
    logits: np.ndarray
    predicted: np.ndarray
    groups: np.ndarray
    """Examples with equal numbers are not independent, and are resampled together."""

    @classmethod
    def at(
        cls,
        threshold: float,
        targets: np.ndarray,
        logits: np.ndarray,
        groups: np.ndarray | None = None,
    ) -> "Answers":
        groups = np.arange(len(targets)) if groups is None else groups
        return cls(targets, logits, sigmoid(logits) > threshold, groups)

    @classmethod
    def pooled(cls, several: Sequence["Answers"]) -> "Answers":
        return cls(*map(np.concatenate, zip(*several, strict=True)))

    @property
    def cells(self) -> np.ndarray:
        """The place in the confusion matrix: TN, FP, FN or TP."""
        return 2 * self.targets + self.predicted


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


def log_odds(share: float) -> float:
    share = min(max(share, 1e-12), 1 - 1e-12)
    return math.log(share / (1 - share))


def losses(targets: np.ndarray, logits: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, np.where(targets, -logits, logits))


def curve(targets: np.ndarray, scores: np.ndarray) -> Curve:
    order = np.argsort(-scores)
    scores = scores[order]
    ends = np.append(np.flatnonzero(np.diff(scores)), len(scores) - 1)
    true_positives = np.cumsum(targets[order], dtype=np.int64)[ends]
    return Curve(scores[ends], true_positives, ends + 1 - true_positives)


def headline(share: float, is_tuned: bool = False) -> list[str]:
    """The measures to judge by, the main one first, given the share of positives.

    Accuracy says little if a class is rare, or if the threshold was tuned for something else.
    """
    if share <= _RARE:
        return ["pr_auc", "recall", "precision"]
    if is_tuned:
        return ["roc_auc", "recall", "precision"]
    return ["roc_auc", "balanced_accuracy"] if share >= 1 - _RARE else ["accuracy", "roc_auc"]


def score(answers: Answers) -> Scores:
    return _scores(answers, measure(answers))


def mean_score(folds: Sequence[Answers]) -> tuple[Scores, dict[str, float | None]]:
    """Each measure's mean over the folds that define it, and its standard deviation."""
    each = list(map(measure, folds))
    values = {key: [one[key] for one in each if not math.isnan(one[key])] for key in each[0]}
    means = {key: float(np.mean(found)) if found else math.nan for key, found in values.items()}
    spread = {key: float(np.std(v, ddof=1)) if len(v) > 1 else None for key, v in values.items()}
    return _scores(Answers.pooled(folds), means), spread


def measure(answers: Answers) -> dict[str, float]:
    """The scores without their intervals, and NaN where they are undefined."""
    confusion = np.bincount(answers.cells, minlength=4)
    values = _measures(confusion, _ranked(answers)[1])
    loss = losses(answers.targets, answers.logits).mean()
    return {key: float(value) for key, value in (values | {"loss": loss}).items()}


def resample(answers: Answers) -> dict[str, np.ndarray]:
    """Each measure without each block of groups in turn."""
    levels, ranked = _ranked(answers)
    if len(ranked) > 2 * _LEVELS_A_CLASS:  # Coarser, at the quantiles of both classes.
        above = (ranked.cumsum(0) - ranked) * _LEVELS_A_CLASS // np.maximum(ranked.sum(0), 1)
        levels = above.sum(1)[levels]
    blocks = blocks_of(answers.groups)
    ranked = counts_without_each(blocks, 2 * levels + answers.targets, 2 * (levels.max() + 1))
    confusion = counts_without_each(blocks, answers.cells, 4)
    return _measures(confusion, ranked.reshape(len(ranked), -1, 2))


def baseline_answers(answers: Answers) -> Answers:
    """The best that one answer for all of these examples can do: their share of positives."""
    logits = np.full(len(answers.targets), log_odds(answers.targets.mean()))
    return answers._replace(logits=logits, predicted=logits > 0)


def majority_baseline(answers: Answers, classes: Sequence[str]) -> Baseline:
    constant = baseline_answers(answers)
    scores = score(constant)
    # Its other scores follow from the shares of the classes, whatever the examples.
    scores["balanced_accuracy_interval"] = scores["recall_interval"] = None
    scores["roc_auc_interval"] = scores["pr_auc_interval"] = None
    return {"answer": classes[int(constant.predicted[0])], **scores}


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


def _ranked(answers: Answers) -> tuple[np.ndarray, np.ndarray]:
    """Each example's level, from the highest logit down, and each level's count of each class."""
    distinct, levels = np.unique(-answers.logits, return_inverse=True)
    counts = np.bincount(2 * levels + answers.targets, minlength=2 * len(distinct))
    return levels, counts.reshape(-1, 2)


def _measures(confusion: np.ndarray, ranked: np.ndarray) -> dict[str, np.ndarray]:
    """From counts shaped (4,) and (levels, 2), or from a stack of each."""
    tn, fp, fn, tp = confusion.T
    negatives, positives = ranked.T
    hits, alarms = positives.cumsum(0), negatives.cumsum(0)
    precisions = hits / np.maximum(hits + alarms, 1)
    with np.errstate(invalid="ignore"):
        return {
            "accuracy": (tn + tp) / (tn + fp + fn + tp),
            "balanced_accuracy": (tp / (tp + fn) + tn / (tn + fp)) / 2,
            "precision": tp / (tp + fp),
            "recall": tp / (tp + fn),
            "f1": 2 * tp / (2 * tp + fp + fn),
            "roc_auc": (negatives * (hits - positives / 2)).sum(0) / ((tp + fn) * (tn + fp)),
            "pr_auc": np.where(tn + fp, (positives * precisions).sum(0) / (tp + fn), np.nan),
        }


def _scores(answers: Answers, values: dict[str, float]) -> Scores:
    trials = _effective_trials(answers)
    scores: dict[str, Any] = {"count": len(answers.targets)}
    for key, value in values.items():
        is_defined = not math.isnan(value)
        scores[key] = value if is_defined else None
        if key in trials:
            scores[f"{key}_interval"] = wilson_interval(value, trials[key]) if is_defined else None
    scores["confusion_matrix"] = np.bincount(answers.cells, minlength=4).reshape(2, 2).tolist()
    return cast(Scores, scores)


def _effective_trials(answers: Answers) -> dict[str, float]:
    """For each measure, the number of independent trials whose share would vary as much."""
    most = _trials(answers, np.arange(len(answers.groups)))
    trials = _trials(answers, answers.groups)
    # A share of independent examples needs no resampling.
    uncertain = ["balanced_accuracy", "roc_auc", "pr_auc"] if trials == most else list(trials)
    resampled = resample(answers)
    for key in uncertain:
        # A perfect score does not vary, and is as sure as the number of its groups allows.
        if (variance := jackknife_variance(resampled[key])) > 1e-20:
            mean = float(resampled[key].mean())
            trials[key] = min(most[key], mean * (1 - mean) / variance)
    return trials


def _trials(answers: Answers, groups: np.ndarray) -> dict[str, float]:
    """How many groups each measure rests on."""
    is_positive = answers.targets > 0
    masks = (is_positive, ~is_positive, answers.predicted, slice(None))
    positives, negatives, alarms, everyone = (count_groups(groups[mask]) for mask in masks)
    both = 4 * positives * negatives / (positives + negatives)
    shares = {"accuracy": everyone, "precision": alarms, "recall": positives}
    return {**shares, "balanced_accuracy": both, "roc_auc": both, "pr_auc": positives}
