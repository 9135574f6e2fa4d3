"""Misses against false alarms, at the saved threshold and at others."""

from typing import NamedTuple

import numpy as np

from catfast.metrics import Answers, sigmoid

_MISS_COSTS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50)


class Choice(NamedTuple):
    miss_cost: float
    """The one that gives this threshold."""
    threshold: float
    misses: int
    false_alarms: int
    cost: float | None
    """In false alarms, if the run was told what a miss costs."""
    is_saved: bool


def trade_off(answers: Answers, saved: float, miss_cost: float | None) -> list[Choice]:
    probabilities, choices = sigmoid(answers.logits), []
    for threshold in sorted({saved, *(1 / (1 + cost) for cost in _MISS_COSTS)}, reverse=True):
        cells = answers._replace(predicted=probabilities > threshold).cells
        _, alarms, misses, _ = np.bincount(cells, minlength=4).tolist()
        cost = None if miss_cost is None else miss_cost * misses + alarms
        implied = 1 / threshold - 1 if threshold else np.inf
        choices.append(Choice(implied, threshold, misses, alarms, cost, threshold == saved))
    return choices
