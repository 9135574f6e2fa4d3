"""One number that stands for all of a row's sparse features: their part of a linear logit."""

import numpy as np
import torch

from catfast.data.sparse import SparseRows
from catfast.models.base import TensorData, as_tensor
from catfast.models.survey import dense_width

_FOLDS = 3


def fit_sparse_score(train: TensorData) -> tuple[np.ndarray, np.ndarray]:
    """The weight of each feature, which is 0 for the dense ones, and the training rows' scores.

    A row's score comes from a fit that did not see it. Otherwise it would hold the row's label, and
    a network would learn to trust it over everything else.
    """
    rows, labels = train.inputs, train.labels.numpy()
    scores = np.zeros(len(labels), np.float32)
    if not isinstance(rows, SparseRows):
        return np.zeros(train.input_shape, np.float32), scores
    from catfast.linear.lbfgs import fit_logistic

    def fit(rows: SparseRows, labels: np.ndarray) -> np.ndarray:
        target = torch.tensor(labels, dtype=torch.float32)
        weight = fit_logistic(as_tensor(rows), target, tolerance=1e-3).weight.float().numpy()
        weight[: dense_width(train)] = 0
        return weight

    # Stretches of each class, because neighbours often share a customer or a day.
    folds = np.empty(len(labels), int)
    for members in (labels == 0, labels == 1):
        folds[members] = np.arange(members.sum()) * _FOLDS // members.sum()
    for fold in range(_FOLDS):
        inside, outside = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        scores[outside] = rows[outside].matrix @ fit(rows[inside], labels[inside])
    return fit(rows, labels), scores
