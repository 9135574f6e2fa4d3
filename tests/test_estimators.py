"""catfast's LogisticRegression against scikit-learn's."""

import numpy as np
import pytest
import torch
from sklearn import linear_model
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from catfast.estimators import LogisticRegression
from catfast.linear import problem

HAS_ALPHA = "alpha" in linear_model.LogisticRegression().get_params()


def draw(rows, columns, seed=0):
    """Correlated columns of unequal scale and offset."""
    rng = np.random.default_rng(seed)
    standard = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    logits = standard @ rng.normal(size=columns) / columns**0.5 - 1
    inputs = (standard + rng.normal(size=columns)) * 10 ** rng.uniform(-1, 2, columns)
    return inputs, rng.logistic(size=rows) < logits


def scikit_learns(**options):
    """The model that `options` ask for, in the arguments of the installed release."""
    if HAS_ALPHA:
        penalty, C = options.pop("penalty", "elasticnet"), options.pop("C", 1)
        options.setdefault("alpha", 0 if penalty is None else 1 / C)
        options.pop("n_jobs", None)
        if penalty != "elasticnet":
            options["l1_ratio"] = float(penalty == "l1")
    return linear_model.LogisticRegression(**options)


def exact_fit(**options):
    return scikit_learns(solver="newton-cholesky", tol=1e-11, **options)


def strength(model):
    return getattr(model, "alpha", 1) / (1 if model.C == "deprecated" else model.C)


def objective(model, inputs, labels):
    weights = model.coef_[0].astype(float)
    logits = inputs @ weights + model.intercept_
    losses = np.logaddexp(0, np.where(labels, -logits, logits))
    if model.solver == "liblinear":  # it penalises the intercept
        weights = np.append(weights, model.intercept_)
    ratio = model.l1_ratio or 0
    penalty = (1 - ratio) * weights @ weights / 2 + ratio * abs(weights).sum()
    return (losses.sum() + penalty * strength(model)) / len(labels)


@parametrize_with_checks([LogisticRegression(), LogisticRegression(l1_ratio=0.5)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"C": 0.01},
        {"C": np.inf},
        {"fit_intercept": False},
        {"class_weight": "balanced"},
        {"class_weight": {"no": 0.5, "yes": 3}},
    ],
    ids=str,
)
@pytest.mark.parametrize("weighted", [False, True])
def test_finds_scikit_learns_optimum(options, weighted):
    inputs, positive = draw(400, 7)
    labels = np.where(positive, "yes", "no")
    weights = np.random.default_rng(1).uniform(0, 3, 400) if weighted else None
    ours = LogisticRegression(tol=1e-8, **options).fit(inputs, labels, weights)
    theirs = exact_fit(**options).fit(inputs, labels, weights)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, rtol=1e-4, atol=1e-7)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-5)
    np.testing.assert_allclose(ours.predict_proba(inputs), theirs.predict_proba(inputs), atol=1e-6)
    assert (ours.predict(inputs) == theirs.predict(inputs)).all()


def sorted_with_rare_columns():
    inputs, labels = draw(70_000, 6)
    inputs[:, :2] = 0
    inputs[labels.nonzero()[0][:3], 0] = 5000
    inputs[:40, 1] = 1
    order = labels.argsort()
    return inputs[order], labels[order]


@pytest.mark.parametrize(
    "data",
    [
        lambda: load_breast_cancer(return_X_y=True),
        lambda: draw(40, 300),
        lambda: draw(3000, 600),
        lambda: (np.tile(draw(500, 3)[0], 3), draw(500, 3)[1]),
        sorted_with_rare_columns,
    ],
    ids=["unscaled", "wide", "many columns", "repeated columns", "sorted, with rare columns"],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_the_defaults_converge_on_raw_data(data, dtype):
    inputs, labels = data()
    best = objective(exact_fit().fit(inputs, labels), inputs, labels)
    model = LogisticRegression().fit(inputs.astype(dtype), labels)
    assert objective(model, inputs, labels) == pytest.approx(best, abs=1e-5)


def unit_normals(rows):
    rng = np.random.default_rng(rows)
    inputs = rng.normal(size=(rows, 6))
    return inputs, rng.logistic(size=rows) < inputs @ [2, 1, -1, 0.5, 0, 0]


@pytest.mark.parametrize("rows", [300, 5000])
@pytest.mark.parametrize("value", [1e6, 1e12])
@pytest.mark.parametrize("agrees", [True, False])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.filterwarnings("error")
def test_one_wild_cell(rows, value, agrees, dtype):
    inputs, labels = unit_normals(rows)
    row = np.flatnonzero(labels == agrees)[7]
    # A cell that agrees with its column costs nothing. One that does not silences the column.
    others = np.delete(inputs * [agrees, 1, 1, 1, 1, 1], row, 0), np.delete(labels, row)
    least = objective(exact_fit().fit(*others), *others) * (rows - 1) / rows
    inputs[row, 0] = value
    model = LogisticRegression().fit(inputs.astype(dtype), labels)
    assert objective(model, inputs, labels) == pytest.approx(least, abs=3e-5)


@pytest.mark.parametrize(
    ("offset", "scale"), [(1.7e9, 900), (0, 1e20), (1e20, 1e17), (0, 1e30), (-1e4, 10)]
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.filterwarnings("error")
def test_a_column_far_from_zero_or_of_a_huge_scale(offset, scale, dtype):
    inputs, labels = unit_normals(2000)
    inputs[:, 0] = offset + scale * inputs[:, 0]
    inputs = inputs.astype(dtype)
    tame = inputs.astype(float)
    tame[:, 0] = (tame[:, 0] - offset) / scale
    wanted = exact_fit(C=np.inf).fit(tame, labels).predict_proba(tame)
    found = LogisticRegression(C=np.inf).fit(inputs, labels).predict_proba(inputs)
    np.testing.assert_allclose(found, wanted, atol=1e-3)


@pytest.mark.parametrize("shape", [(50, 3), (70_000, 3), (600, 2000)])
def test_torchs_defaults_do_not_reach_the_fit(shape):
    data = draw(*shape)
    wanted = LogisticRegression().fit(*data).coef_
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            found = LogisticRegression().fit(*data).coef_
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_contiguous_input_is_read_in_place(monkeypatch, order, dtype):
    inputs, labels = draw(300, 20)
    inputs = np.array(inputs, dtype, order=order)
    inputs.flags.writeable = False
    addresses, real = set(), problem.linear_bce_pass

    def watched(matrix, *rest):
        addresses.add(matrix.data_ptr())
        return real(matrix, *rest)

    monkeypatch.setattr(problem, "linear_bce_pass", watched)
    LogisticRegression().fit(inputs, labels)
    assert addresses == {inputs.ctypes.data}


def test_in_a_pipeline_and_a_grid_search():
    def search(model):
        grid = {"logisticregression__C": [1e-4, 1.0]}
        return GridSearchCV(make_pipeline(StandardScaler(), model), grid, scoring="neg_log_loss")

    data = load_breast_cancer(return_X_y=True)
    ours, theirs = search(LogisticRegression()).fit(*data), search(exact_fit()).fit(*data)
    assert ours.best_params_ == theirs.best_params_
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=1e-3)


def test_stopping_early_is_reported():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        LogisticRegression(max_iter=1).fit(*draw(100, 5))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_value_in_a_large_input_is_found(value):
    inputs, labels = draw(70_000, 3)
    inputs[12_345, 1] = value
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        LogisticRegression().fit(inputs, labels)
