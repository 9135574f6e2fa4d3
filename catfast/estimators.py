"""A scikit-learn estimator on the fused logistic kernel."""

import warnings
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.special import expit, log_expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model._base import SparseCoefMixin
from sklearn.utils import assert_all_finite
from sklearn.utils._param_validation import Hidden, Interval, StrOptions
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.extmath import safe_sparse_dot
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from catfast.linear.lbfgs import fit_logistic
from catfast.linear.sparse import csr_tensor

__all__ = ["LogisticRegression"]

_UNSET = "deprecated"  # scikit-learn's word for an argument that was left out
_MAY_BE_UNSET = Hidden(StrOptions({_UNSET}))
_NEWTON_SOLVERS = {"newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky"}


def _or_one(argument: Any) -> float:
    return 1 if argument == _UNSET else argument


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


def _as_inputs(matrix: Any) -> torch.Tensor:
    if not sparse.issparse(matrix):
        return _as_tensor(matrix)
    starts = _as_tensor(matrix.indptr.astype(matrix.indices.dtype, copy=False))
    columns, values = (_as_tensor(each[: matrix.nnz]) for each in (matrix.indices, matrix.data))
    return csr_tensor(starts, columns, values, matrix.shape)


def _with_constant(matrix: Any, value: float) -> Any:
    column = np.full((matrix.shape[0], 1), value, matrix.dtype)
    if sparse.issparse(matrix):
        return sparse.hstack([matrix, sparse.csr_array(column)], format="csr")
    return np.hstack([matrix, column])


class LogisticRegression(ClassifierMixin, SparseCoefMixin, BaseEstimator):
    """Binary logistic regression on dense or sparse input, with scikit-learn's objective.

    Args:
        C: the inverse of the penalty's strength; `numpy.inf` for none.
        alpha: the penalty's strength, in place of `C`; 0 for none.
        l1_ratio: the L1 share of the penalty, from 0 to 1. Any share leaves exact zeros.
        tol: the largest gradient component at which to stop. It is measured in coordinates that
            undo the columns' scales, so that it means the same for any units.
        class_weight: None, "balanced", or a weight for each class.
        warm_start: start from the coefficients of the last fit.
        penalty: "l1", "l2" or None overrules `l1_ratio`, and "elasticnet" uses it.
        solver: any of scikit-learn's. There is one algorithm here, but "liblinear" also names
            another model: its intercept is the penalised weight of a column of `intercept_scaling`.
        multi_class: scikit-learn 1.7's, other than "multinomial".
        dual, random_state, verbose, n_jobs: they change no optimum, and have no effect.
    """

    coef_: Any  # an array, or a sparse one after `sparsify`
    intercept_: NDArray[Any]

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "C": [Interval(Real, 0, None, closed="right"), _MAY_BE_UNSET],
        "alpha": [Interval(Real, 0, None, closed="left")],
        "l1_ratio": [Interval(Real, 0, 1, closed="both"), None],
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "fit_intercept": ["boolean"],
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "warm_start": ["boolean"],
        "penalty": [StrOptions({"l1", "l2", "elasticnet"}), None, _MAY_BE_UNSET],
        "solver": [StrOptions({"auto", "lbfgs", "liblinear", "sag", "saga", *_NEWTON_SOLVERS})],
        "intercept_scaling": [Interval(Real, 0, None, closed="neither"), _MAY_BE_UNSET],
        "multi_class": [StrOptions({"auto", "ovr"}), _MAY_BE_UNSET],
        "dual": ["boolean", _MAY_BE_UNSET],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
        "n_jobs": [None, Integral],
    }

    def __init__(
        self,
        C: float = 1.0,
        *,
        alpha: float = 1.0,
        l1_ratio: float | None = 0.0,
        tol: float = 1e-4,
        max_iter: int = 500,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        warm_start: bool = False,
        penalty: str | None = _UNSET,
        solver: str = "lbfgs",
        intercept_scaling: float = 1,
        multi_class: str = _UNSET,
        dual: bool = False,
        random_state: Any = None,
        verbose: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.tol = tol
        self.max_iter = max_iter
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.penalty = penalty
        self.solver = solver
        self.intercept_scaling = intercept_scaling
        self.multi_class = multi_class
        self.dual = dual
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle from release 0.1.0 lacks the parameters that came later.
        super().__setstate__(vars(LogisticRegression()) | state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.sparse = True
        return tags

    def _penalties(self) -> tuple[float, float]:
        """The strengths of the L1 and of the L2 penalty."""
        if _or_one(self.C) != 1 and self.alpha != 1:
            raise ValueError("Set either alpha or C, which is its inverse, but not both.")
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        ratio = {"l1": 1, "l2": 0, None: 0}.get(self.penalty, self.l1_ratio or 0)
        if self.l1_ratio and ratio != self.l1_ratio:
            message = f"l1_ratio={self.l1_ratio} is not used with penalty={self.penalty!r}"
            warnings.warn(message, stacklevel=3)
        strength = 0 if self.penalty is None else self.alpha / _or_one(self.C)
        return strength * ratio, strength * (1 - ratio)

    def _last_weights(self) -> NDArray[Any]:
        coef = self.coef_.toarray() if sparse.issparse(self.coef_) else self.coef_
        if coef.size != self.n_features_in_:
            raise ValueError(
                f"X has {self.n_features_in_} features, but warm_start has {coef.size} coefficients"
            )
        return np.ravel(coef)

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> "LogisticRegression":
        self._validate_params()
        l1, l2 = self._penalties()
        # The first pass shows whether X is finite; a check here would read it all once more.
        inputs, labels = validate_data(
            self, X, y, accept_sparse="csr", dtype=[np.float64, np.float32], ensure_all_finite=False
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
        in_column = self.fit_intercept and self.solver == "liblinear"
        scaling = _or_one(self.intercept_scaling)
        start = None
        if self.warm_start and hasattr(self, "coef_"):
            bias = self.intercept_[0]
            rest = [bias / scaling, 0] if in_column else bias
            start = np.append(self._last_weights(), rest)
        try:
            fit = fit_logistic(
                _as_inputs(_with_constant(inputs, scaling) if in_column else inputs),
                _as_tensor(positive),
                l2=l2,
                l1=l1,
                sample_weight=None if weights is None else _as_tensor(weights),
                fit_bias=bool(self.fit_intercept) and not in_column,
                tolerance=self.tol,
                max_iterations=self.max_iter,
                start=start,
            )
        except FloatingPointError as error:
            assert_all_finite(inputs, input_name="X")
            raise ValueError(str(error)) from None
        if not fit.converged:
            message = f"the fit did not converge in {fit.iterations} iterations; raise max_iter"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self.classes_ = classes
        dtype = np.float64 if fit.needs_float64 else inputs.dtype
        found = fit.weight.numpy()
        self.coef_ = found[None, : self.n_features_in_].astype(dtype)
        bias = found[-1] * scaling if in_column else fit.bias
        self.intercept_ = np.array([bias], dtype=dtype)
        self.n_iter_ = np.array([fit.iterations])
        return self

    def decision_function(self, X: ArrayLike) -> NDArray[Any]:
        check_is_fitted(self)
        inputs = validate_data(
            self, X, accept_sparse=["csr", "csc", "coo"], reset=False, ensure_all_finite=False
        )
        with np.errstate(invalid="ignore"):
            logits = (
                safe_sparse_dot(inputs, self.coef_.T, dense_output=True)[:, 0] + self.intercept_
            )
        # A NaN need not reach the logits through a coefficient that is not stored.
        if sparse.issparse(self.coef_) or not np.isfinite(logits).all():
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
