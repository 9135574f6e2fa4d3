"""One number for features that are too many and too weak for a network: their linear logit."""

import numpy as np
import torch

from catfast.data.protocol import Role
from catfast.models.base import TensorData, as_arrays, as_tensor
from catfast.models.rows import Table, weighted_sums

_FOLDS = 3
_FEW_INDICATORS = 100


def fit_linear_score(train: TensorData) -> tuple[np.ndarray, np.ndarray]:
    """The weight of each feature, which is 0 if it has no part, and the training rows' scores.

    A row's score comes from a fit that did not see it. Otherwise it would hold the row's label, and
    a network would learn to trust it over everything else.
    """
    rows, labels = as_arrays(train.inputs), train.labels.numpy()
    scores, has_part = np.zeros(len(labels), np.float32), _scored_features(train)
    if not has_part.any():
        return np.zeros(train.input_shape, np.float32), scores
    from catfast.linear.lbfgs import fit_logistic

    def fit(rows: Table, labels: np.ndarray) -> np.ndarray:
        target = torch.tensor(labels, dtype=torch.float32)
        weight = fit_logistic(as_tensor(rows), target, tolerance=1e-3).weight
        return weight.float().numpy() * has_part

    # Stretches of each class, because neighbours often share a customer or a day.
    folds = np.empty(len(labels), int)
    for members in (labels == 0, labels == 1):
        folds[members] = np.arange(members.sum()) * _FOLDS // members.sum()
    for fold in range(_FOLDS):
        inside, outside = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        scores[outside] = weighted_sums(rows[outside], fit(rows[inside], labels[inside]))
    return fit(rows, labels), scores


def _scored_features(train: TensorData) -> np.ndarray:
    """The sparse ones, and the indicators if they are many."""
    if train.roles is None:
        return np.zeros(train.input_shape, bool)
    indicators = train.roles == Role.INDICATOR
    return (train.roles >= Role.CATEGORY) | (indicators & (indicators.sum() > _FEW_INDICATORS))
