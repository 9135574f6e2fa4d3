"""A trained model's calibration and threshold. The test part has no say in them."""

from typing import NamedTuple

import numpy as np

from catfast.data.dataset import Dataset
from catfast.errors import OnNotice
from catfast.inference.calibration import Calibration, Prior, calibrate
from catfast.metrics import log_odds, sigmoid, threshold_for
from catfast.models.kinds import kind_named
from catfast.models.recipe import Recipe
from catfast.reporting.outcome import Fold
from catfast.runs.options import FitOptions

_FIXED = 1e-6
_SURE = 0.998
_NEARLY_EQUAL = 0.02
"""How far from a half the share of equal classes may be after a split."""


class Sample(NamedTuple):
    """Examples of both classes, with a model's uncalibrated logits."""

    source: str
    """cross_validation, validation or, for want of those, train."""
    targets: np.ndarray
    logits: np.ndarray


def choose_sample(
    recipe: Recipe,
    dataset: Dataset,
    logits: dict[str, np.ndarray],
    folds: list[Fold],
    options: FitOptions,
) -> Sample:
    # The folds hold the most examples. But each training of a network on balanced batches ends with
    # an offset of its own, and in time the latest examples say the most about the future.
    is_steady = kind_named(recipe.architecture.kind).is_linear or not recipe.balanced
    folds_serve = is_steady and options.time is None
    if folds and (folds_serve or not can_validate(dataset)):
        pairs = ((fold.answers.targets, fold.raw_logits) for fold in folds)
        pooled = Sample("cross_validation", *map(np.concatenate, zip(*pairs, strict=True)))
        if _has_both_classes(pooled.targets):
            return pooled
    part = "validation" if can_validate(dataset) else "train"
    return Sample(part, dataset.targets[part], logits[part])


def can_validate(dataset: Dataset) -> bool:
    return "validation" in dataset.targets and _has_both_classes(dataset.targets["validation"])


def _has_both_classes(targets: np.ndarray) -> bool:
    return bool(targets.min() < targets.max())


def positive_share(dataset: Dataset) -> float:
    return float(np.concatenate([t for p, t in dataset.targets.items() if p != "test"]).mean())


def choose_calibration(
    recipe: Recipe, sample: Sample, share: float, options: FitOptions
) -> Calibration:
    prior, (source, targets, logits) = _prior(recipe, sample, share), sample
    if source == "train":  # These can set the mean, but not how sure the model may be.
        prior = prior._replace(slope=1, slope_spread=_FIXED)
    # A part may have other shares than the data. Only in time is that news.
    found = targets.mean()
    wanted = share if options.time is None else found
    weights = np.where(targets, wanted / found, (1 - wanted) / (1 - found))
    return calibrate(logits, targets, weights, share, prior)


def _prior(recipe: Recipe, sample: Sample, share: float) -> Prior:
    """The spreads gave the lowest loss on held-out parts of public and drawn data."""
    is_linear, base = kind_named(recipe.architecture.kind).is_linear, log_odds(share)
    if not recipe.balanced:  # It was fitted for these very probabilities.
        return Prior(base, slope=1, slope_spread=0.15, offset_spread=0.15)
    return Prior(
        neutral=0,
        slope=_expected_slope(sample, base),
        slope_spread=0.7,
        # Examples of a rare class are repeated, and so learnt by heart more than the others.
        offset_spread=(0.2 if is_linear else 1) + 0.4 * abs(base),
    )


def _expected_slope(sample: Sample, base: float) -> float:
    """Above 1 if the classes' logits lie in two tight bunches, as label smoothing leaves them.

    That a few examples are all right does not say how sure a model may be, but their distance does.
    The slope then makes a typical example of the rarer class `_SURE`.
    """
    classes = [sample.logits[sample.targets == target] for target in (0, 1)]
    gap = float(classes[1].mean() - classes[0].mean())
    # The second term is because a few examples may be bunched by chance.
    deviation = np.sqrt(np.mean([each.var() + 2 / len(each) for each in classes]))
    return max(1, 2 * (log_odds(_SURE) + abs(base)) / gap) if gap > 4 * deviation else 1


def choose_threshold(
    recipe: Recipe,
    sample: Sample,
    calibration: Calibration,
    share: float,
    options: FitOptions,
    notice: OnNotice,
) -> float:
    if options.miss_cost:
        return 1 / (1 + options.miss_cost)
    if options.goal:
        measure, wanted = options.goal
        probabilities = sigmoid(calibration(sample.logits))
        threshold, reached = threshold_for(sample.targets, probabilities, measure, wanted)
        if reached < wanted:
            notice(
                f"No threshold gives {recipe.architecture.kind} a {measure} of {wanted:g} on the "
                f"held-out data. It keeps the one with the highest, {reached:.3f}."
            )
        return threshold
    # At the share of positives, the two classes count equally, as they did in training.
    return share if recipe.balanced and abs(share - 0.5) > _NEARLY_EQUAL else 0.5
