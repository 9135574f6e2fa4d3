"""A scikit-learn estimator on the fused logistic kernel."""

import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, log_expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import assert_all_finite
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from catfast.linear.lbfgs import fit_logistic

__all__ = ["LogisticRegression"]


def _as_tensor(array: NDArray[Any]) -> torch.Tensor:
    """Shares the array's memory wherever torch can address it."""
    if min(array.strides) < 0 or not array.flags.aligned:
        array = array.copy()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # only read
        return torch.from_numpy(array)


def _two_classes(labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The two classes in order, and which labels are the second. It sorts nothing large."""
    differs = labels != labels[0]
    pair = labels[[0, differs.argmax()]]
    if np.count_nonzero(labels == pair[1]) != np.count_nonzero(differs):
        check_classification_targets(labels)
        count = len(np.unique(labels))
        found = "1 class" if count == 1 else f"{count} classes"
        raise ValueError(f"Only binary classification is supported. The labels hold {found}.")
    if pair.dtype.kind not in "biu":  # those are always classes, and the check is slow
        check_classification_targets(pair)
    classes = np.sort(pair)
    return classes, differs if classes[1] == pair[1] else ~differs


class LogisticRegression(ClassifierMixin, BaseEstimator):
    """Binary logistic regression with an L2 penalty, with scikit-learn's objective.

    Args:
        C: the inverse of the penalty's strength; `numpy.inf` for none.
        tol: the largest gradient component at which to stop. It is measured in coordinates that
            undo the columns' scales, so that it means the same for any units.
        class_weight: None, "balanced", or a weight for each class.
    """

    def __init__(
        self,
        C: float = 1.0,
        *,
        tol: float = 1e-4,
        max_iter: int = 500,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
    ) -> None:
        self.C = C
        self.tol = tol
        self.max_iter = max_iter
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _check_parameters(self) -> None:
        if not (isinstance(self.C, Real) and self.C > 0):
            raise ValueError(f"C must be positive, got {self.C!r}")
        if not (isinstance(self.tol, Real) and self.tol >= 0):
            raise ValueError(f"tol must not be negative, got {self.tol!r}")
        if not (isinstance(self.max_iter, Integral) and self.max_iter >= 1):
            raise ValueError(f"max_iter must be a positive integer, got {self.max_iter!r}")

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> "LogisticRegression":
        self._check_parameters()
        # The first pass shows whether X is finite; a check here would read it all once more.
        inputs, labels = validate_data(
            self, X, y, dtype=[np.float64, np.float32], ensure_all_finite=False
        )
        classes, positive = _two_classes(labels)
        weights = None
        if sample_weight is not None:
            weights = _check_sample_weight(sample_weight, inputs, ensure_non_negative=True)
        if self.class_weight is not None:
            totals = np.bincount(positive, weights)
            by_class = compute_class_weight(
                self.class_weight, classes=classes, y=classes, sample_weight=totals
            )
            weights = by_class[positive.astype(np.intp)] * (1 if weights is None else weights)
        try:
            fit = fit_logistic(
                _as_tensor(inputs),
                _as_tensor(positive),
                l2=1 / self.C,
                sample_weight=None if weights is None else _as_tensor(weights),
                fit_bias=self.fit_intercept,
                tolerance=self.tol,
                max_iterations=self.max_iter,
            )
        except FloatingPointError as error:
            assert_all_finite(inputs, input_name="X")
            raise ValueError(str(error)) from None
        if not fit.converged:
            message = f"the fit did not converge in {fit.iterations} iterations; raise max_iter"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self.classes_ = classes
        dtype = np.float64 if fit.needs_float64 else inputs.dtype
        self.coef_ = fit.weight.numpy().astype(dtype)[None]
        self.intercept_ = np.array([fit.bias], dtype=dtype)
        self.n_iter_ = np.array([fit.iterations])
        return self

    def decision_function(self, X: ArrayLike) -> NDArray[Any]:
        check_is_fitted(self)
        inputs = validate_data(self, X, reset=False, ensure_all_finite=False)
        with np.errstate(invalid="ignore"):
            logits = inputs @ self.coef_[0] + self.intercept_
        if not np.isfinite(logits).all():
            assert_all_finite(inputs, input_name="X")
        return logits

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        positive = self.decision_function(X) > 0
        return self.classes_[positive.astype(np.intp)]

    def predict_proba(self, X: ArrayLike) -> NDArray[Any]:
        logits = self.decision_function(X)
        return expit(np.stack([-logits, logits], axis=1))

    def predict_log_proba(self, X: ArrayLike) -> NDArray[Any]:
        logits = self.decision_function(X)
        return log_expit(np.stack([-logits, logits], axis=1))
