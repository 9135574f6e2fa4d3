"""Whether one model beats another, or the baseline, by more than chance."""

import math
from itertools import combinations
from typing import TypedDict

import numpy as np

from catfast.metrics import Answers, baseline_answers, measure, resample
from catfast.uncertainty import (
    SIGNIFICANCE,
    count_groups,
    jackknife_variance,
    mcnemar,
    normal_p_value,
)


class Comparison(TypedDict):
    models: list[str]
    measure: str
    difference: float
    """The first model's score less the second's."""
    only_right: list[int]
    p_value: float
    exceeds_chance: bool


def compare(models: dict[str, Answers], by: str) -> list[Comparison]:
    """Each pair, by the measure `by`. The models come from the simplest up."""
    some = next(iter(models.values()))
    if some.targets.min() == some.targets.max():
        by = "accuracy"
    # PR AUC has no fixed value under chance, so ROC AUC tells whether a model beats guessing.
    baseline, against_chance = baseline_answers(some), by.replace("pr_auc", "roc_auc")
    return [
        *(_comparison({n: a, "baseline": baseline}, against_chance) for n, a in models.items()),
        *(_comparison({b: models[b], a: models[a]}, by) for a, b in combinations(models, 2)),
    ]


def _comparison(pair: dict[str, Answers], by: str) -> Comparison:
    first, second = pair.values()
    right = [answers.predicted == answers.targets for answers in (first, second)]
    difference = measure(first)[by] - measure(second)[by]
    if by == "accuracy":
        p_value = mcnemar(right[0], right[1], first.groups)
    elif "baseline" in pair:
        variance = np.fmax(jackknife_variance(resample(first)[by]), _variance_of_guessing(first))
        p_value = normal_p_value(difference, variance)
    else:
        variance = jackknife_variance(resample(first)[by] - resample(second)[by])
        p_value = normal_p_value(difference, variance)
    return Comparison(
        models=list(pair),
        measure=by,
        difference=difference,
        only_right=[int((right[0] & ~right[1]).sum()), int((right[1] & ~right[0]).sum())],
        p_value=p_value,
        exceeds_chance=p_value < SIGNIFICANCE,
    )


def _variance_of_guessing(answers: Answers) -> float:
    """Of ROC AUC, as in the Mann-Whitney test. Resampling a few lucky groups would find less."""
    counts = [count_groups(answers.groups[answers.targets == target]) for target in (0, 1)]
    return (sum(counts) + 1) / (12 * math.prod(counts))
