"""The estimator on sparse input and with an L1 penalty, beside scikit-learn's class."""

import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.special import expit
from sklearn import linear_model
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

from benchmarks.documents import documents
from catfast.estimators import LogisticRegression, _as_inputs
from catfast.linear import problem
from catfast.linear.lbfgs import fit_logistic
from tests.test_estimators import HAS_ALPHA, draw, exact_fit, objective, scikit_learns, unit_normals

pytestmark = [
    pytest.mark.filterwarnings("error:the fit did not converge"),
    pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*(penalty|l1_ratio)"),
]


def mixed():
    """Correlated columns of all scales and offsets, and then words."""
    (numbers, first), (words, second) = draw(1500, 12), documents(1500, 400, 12)
    numbers[:, 1] = 3 * numbers[:, 0] + numbers[:, 1] / 100 + 500
    return sparse.hstack([numbers, words], "csr"), np.where(np.arange(1500) % 2, first, second)


def assert_same_model(ours, theirs, atol=1e-4):
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=atol)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=atol)
    np.testing.assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csr_array])
def test_every_sparse_format(layout, kind):
    counts, labels = documents(60, 30, 5)
    counts = kind((counts * 9).astype(np.int64))
    inputs, wanted = counts.asformat(layout), exact_fit().fit(counts.toarray(), labels)
    model = LogisticRegression(tol=1e-8).fit(inputs, labels)
    np.testing.assert_allclose(model.predict_proba(inputs), wanted.predict_proba(counts), atol=1e-6)


def test_unsorted_and_repeated_entries_are_read_in_place(monkeypatch):
    rng = np.random.default_rng(0)
    parts = rng.normal(size=800), rng.integers(9, size=800), np.arange(0, 801, 8)
    inputs, labels = sparse.csr_array(parts, (100, 9)), rng.random(100) < 0.4
    for part in (inputs.data, inputs.indices, inputs.indptr):
        part.flags.writeable = False
    addresses, real = set(), problem.linear_bce_pass

    def watched(matrix, *rest):
        addresses.add(matrix.values().data_ptr())
        return real(matrix, *rest)

    monkeypatch.setattr(problem, "linear_bce_pass", watched)
    model = LogisticRegression(tol=1e-8).fit(inputs, labels)
    assert_same_model(model, exact_fit().fit(inputs.toarray(), labels))
    assert addresses == {inputs.data.ctypes.data}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "options", [{}, {"C": 30, "class_weight": "balanced"}, {"fit_intercept": False}], ids=str
)
def test_numbers_beside_words_converge_quickly(dtype, options):
    inputs, labels = mixed()
    model = LogisticRegression(**options).fit(inputs.astype(dtype), labels)
    wanted = exact_fit(**options).fit(inputs, labels)
    np.testing.assert_allclose(model.predict_proba(inputs), wanted.predict_proba(inputs), atol=5e-3)
    assert model.n_iter_[0] < 80


@pytest.mark.parametrize("rare", [False, True])
@pytest.mark.parametrize("value", [1e6, 1e12])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_one_wild_entry(rare, value, dtype, l1_ratio):
    inputs, labels = unit_normals(2000)
    inputs[100 if rare else 1500 :, 0] = 0
    row = np.flatnonzero(labels)[7]
    wanted = LogisticRegression(l1_ratio=l1_ratio).fit(
        np.delete(inputs, row, 0), np.delete(labels, row)
    )
    inputs[row, 0] = value
    model = LogisticRegression(l1_ratio=l1_ratio).fit(sparse.csr_array(inputs, dtype=dtype), labels)
    assert_same_model(model, wanted, atol=0.02)


@pytest.mark.parametrize(("offset", "scale"), [(1.7e9, 900), (0, 1e30), (0, 1e-9)])
def test_columns_far_from_zero_or_of_an_extreme_scale(offset, scale):
    tame, labels = unit_normals(2000)
    tame[150:, 1] = 0
    inputs = (tame * [scale, scale, 1, 1, 1, 1] + [offset, 0, 0, 0, 0, 0]).astype(np.float32)
    tame[:, 0] = (inputs[:, 0].astype(float) - offset) / scale
    inputs, wanted = sparse.csr_array(inputs), exact_fit(C=np.inf).fit(tame, labels)
    found = LogisticRegression(C=np.inf).fit(inputs, labels).predict_proba(inputs)
    np.testing.assert_allclose(found, wanted.predict_proba(tame), atol=2e-3)


def test_empty_columns_take_no_history():
    inputs, labels = documents(200, 50, 6)
    wide = sparse.csr_array((inputs.data, inputs.indices * 10**4, inputs.indptr), (200, 10**6))
    wanted = LogisticRegression().fit(inputs, labels)
    tracemalloc.start()
    model = LogisticRegression(warm_start=True).fit(wide, labels).fit(wide, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * model.coef_.nbytes
    np.testing.assert_allclose(
        model.decision_function(wide), wanted.decision_function(inputs), atol=1e-3
    )


def test_bad_entries_are_named():
    inputs, labels = documents(3000, 50, 5)
    inputs.data[-1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        LogisticRegression().fit(inputs, labels)
    inputs.indices[-1] = 10**9
    with pytest.raises(RuntimeError, match=r"malformed.*got 1000000000"):
        LogisticRegression().fit(inputs, labels)


def test_a_matrix_without_entries():
    model = LogisticRegression().fit(sparse.csr_array((8, 5)), [0, 0, 0, 1] * 2)
    assert not model.coef_.any()
    assert expit(model.intercept_[0]) == pytest.approx(0.25, abs=1e-4)


@pytest.mark.parametrize("layout", [sparse.csr_array, np.asarray])
def test_a_penalty_for_each_column(layout):
    inputs, labels = documents(200, 40, 6)
    inputs, l2 = inputs.toarray(), np.geomspace(0.01, 100, 40)
    wanted = exact_fit().fit(inputs / l2**0.5, labels).coef_[0] / l2**0.5
    fit = fit_logistic(
        _as_inputs(layout(inputs)), torch.tensor(labels), l2=torch.tensor(l2), tolerance=1e-8
    )
    np.testing.assert_allclose(fit.weight, wanted, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "elasticnet", "l1_ratio": 0.4, "solver": "saga", "class_weight": "balanced"},
        {"penalty": "l1", "solver": "saga", "fit_intercept": False, "n_jobs": 2},
        {"penalty": "l2", "l1_ratio": 0.4, "solver": "saga"},
        {"penalty": "l1", "solver": "liblinear", "C": 3},
        {"solver": "liblinear", "C": 0.05, "intercept_scaling": 0.5, "dual": True},
        {"penalty": None, "C": 0.01, "solver": "newton-cg", "intercept_scaling": 9, "verbose": 0},
    ],
    ids=str,
)
@pytest.mark.parametrize("layout", [sparse.csr_array, np.asarray])
def test_scikit_learns_arguments_give_its_model(options, layout):
    inputs, labels = documents(300, 25, 6)
    inputs, weights = layout(inputs.toarray()), np.random.default_rng(0).uniform(0, 3, 300)
    ours, theirs = (
        kind(tol=1e-8, max_iter=5000, random_state=0, **options).fit(inputs, labels, weights)
        for kind in (LogisticRegression, scikit_learns)
    )
    assert_same_model(ours, theirs, atol=5e-4)


@pytest.mark.skipif(not HAS_ALPHA, reason="needs scikit-learn 1.10")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": 0},
        {"alpha": 0.2, "l1_ratio": 1},
        {"alpha": 3, "l1_ratio": 0.3, "solver": "newton-cd"},
        {"alpha": 0.5, "solver": "newton-cd-gram"},
        {"alpha": 4, "solver": "liblinear"},
    ],
    ids=str,
)
def test_a_scikit_learn_models_own_parameters_give_its_model(options):
    data = documents(300, 25, 6)
    theirs = linear_model.LogisticRegression(tol=1e-9, max_iter=5000, **options)
    ours = LogisticRegression(**theirs.get_params())
    assert_same_model(ours.fit(*data), theirs.fit(*data), atol=5e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"multi_class": "multinomial"},
        {"penalty": "elasticnet", "l1_ratio": None},
        {"l1_ratio": 2},
        {"solver": "adam"},
        {"C": "l1"},
        {"alpha": 2, "C": 2},
        {"alpha": -1},
    ],
    ids=str,
)
def test_other_models_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LogisticRegression(**options).fit(*draw(20, 2))


@pytest.mark.parametrize(
    "data",
    [
        mixed,
        lambda: load_breast_cancer(return_X_y=True),
        lambda: draw(60, 200),
        lambda: documents(300, 9000, 20),
    ],
)
@pytest.mark.parametrize(("l1_ratio", "C"), [(1, 0.01), (1, 10), (0.3, 1)])
def test_an_l1_fit_is_optimal_on_raw_data(data, l1_ratio, C):
    """No slope is left where a weight is free, and none beats the penalty where it is zero."""
    inputs, labels = data()
    model = LogisticRegression(C, l1_ratio=l1_ratio, tol=1e-9).fit(inputs, labels)
    weights, errors = model.coef_[0], model.predict_proba(inputs)[:, 1] - labels
    slopes, zero = C * errors @ inputs + (1 - l1_ratio) * weights, weights == 0
    assert zero.any()
    assert (abs(slopes[zero]) <= l1_ratio + 1e-3).all()
    np.testing.assert_allclose(slopes[~zero], -l1_ratio * np.sign(weights[~zero]), atol=5e-3)
    assert abs(errors.sum()) < 1e-5
    default = LogisticRegression(C, l1_ratio=l1_ratio).fit(inputs.astype(np.float32), labels)
    assert objective(default, inputs, labels) == pytest.approx(
        objective(model, inputs, labels), abs=1e-5
    )


@pytest.mark.parametrize(
    "options", [{}, {"l1_ratio": 1}, {"solver": "liblinear", "intercept_scaling": 3}], ids=str
)
def test_warm_start(options):
    inputs, labels = documents(300, 200, 9)
    model = LogisticRegression(C=5, warm_start=True, tol=1e-7, **options).fit(inputs, labels)
    assert model.sparsify().set_params(tol=1e-5).fit(inputs, labels).n_iter_[0] == 0
    model.set_params(C=2, tol=1e-7)
    assert_same_model(model.fit(inputs, labels), clone(model).fit(inputs, labels))
    with pytest.raises(ValueError, match="199 features"):
        model.fit(inputs[:, 1:], labels)


def messages():
    rng = np.random.default_rng(0)
    topics = rng.integers(3, size=150)
    texts = [" ".join(f"w{word + 7 * topic}" for word in rng.zipf(1.5, 6) % 40) for topic in topics]
    return texts, np.array(["ham", "spam", "eggs"])[topics]


L1 = {"penalty": "l1", "solver": "liblinear", "C": 3}
PROGRAMS = {
    "search": lambda make: GridSearchCV(
        make(solver="liblinear"),
        {"alpha": [10, 0.3], "l1_ratio": [1, 0]}
        if HAS_ALPHA
        else {"C": [0.1, 3], "penalty": ["l1", "l2"]},
        scoring="neg_log_loss",
        cv=2,
    ),
    "selection": lambda make: make_pipeline(SelectFromModel(make(**L1)), make()),
    "elimination": lambda make: RFE(make(), n_features_to_select=5, step=20),
    "one against the rest": lambda make: OneVsRestClassifier(make(class_weight="balanced")),
    "calibration": lambda make: CalibratedClassifierCV(make(), cv=2),
}


@pytest.mark.parametrize("name", [*PROGRAMS, "hashing"])
def test_in_scikit_learns_programs(name):
    texts, labels = messages()
    labels = labels if name == "one against the rest" else labels == "spam"

    def run(kind):
        def make(**options):
            return kind(tol=1e-7, max_iter=5000, random_state=0, **options)

        steps = (
            (HashingVectorizer(n_features=2**14), make())
            if name == "hashing"
            else (TfidfVectorizer(), PROGRAMS[name](make))
        )
        return pickle.loads(pickle.dumps(make_pipeline(*steps).fit(texts, labels))).predict_proba(
            texts
        )

    np.testing.assert_allclose(run(LogisticRegression), run(scikit_learns), atol=1e-4)


def test_a_pickle_without_the_later_parameters():
    data = draw(50, 3)
    model = LogisticRegression(C=3).fit(*data)
    for name in model.get_params().keys() - {
        "C",
        "tol",
        "max_iter",
        "fit_intercept",
        "class_weight",
    }:
        delattr(model, name)
    loaded = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(loaded.predict_proba(data[0]), model.predict_proba(data[0]))
    assert_same_model(clone(loaded).fit(*data), model)
