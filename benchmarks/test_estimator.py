"""The estimator's fit beside scikit-learn's solvers, each run to the same loss."""

import pytest
import torch
from sklearn import linear_model

from benchmarks.documents import documents
from catfast.estimators import LogisticRegression
from tests.test_estimators import HAS_ALPHA, objective

pytestmark = [
    pytest.mark.skipif(not HAS_ALPHA, reason="needs scikit-learn 1.10"),
    pytest.mark.filterwarnings("ignore:The solver 'liblinear' was deprecated"),
]

# A fit counts once its objective is within this of the minimum.
GAP = 1e-6

# On the large inputs lbfgs is scikit-learn's fastest solver by far, and --long adds the next ones.
CASES = {
    "5,000 x 57": (5000, 57, ["lbfgs", "newton-cg", "newton-cholesky", "liblinear"], []),
    "1,000,000 x 100": (1_000_000, 100, ["lbfgs"], ["newton-cg", "newton-cholesky"]),
    "50,000 x 2,000": (50_000, 2000, ["lbfgs"], ["newton-cg"]),
}

# Rows, columns, words in a row, C, l1_ratio, and scikit-learn's solvers; --long adds the last list.
SPARSE_CASES = {
    "100,000 x 45,000": (100_000, 45_000, 50, 1, 0, ["newton-cg", "liblinear"], ["lbfgs", "sag"]),
    "100,000 x 45,000, C = 30": (100_000, 45_000, 50, 30, 0, ["newton-cg"], ["liblinear", "lbfgs"]),
    "100,000 x 45,000, L1": (100_000, 45_000, 50, 1, 1, ["liblinear"], ["newton-cd"]),
    "5,000 x 9,000": (5000, 9000, 16, 1, 0, ["newton-cg", "liblinear", "lbfgs"], ["sag"]),
    "5,000 x 9,000, C = 30": (5000, 9000, 16, 30, 0, ["newton-cg", "liblinear", "lbfgs"], []),
    "5,000 x 9,000, L1": (5000, 9000, 16, 1, 1, ["liblinear", "newton-cd"], ["saga"]),
    "5,000 x 9,000, elastic net": (5000, 9000, 16, 1, 0.5, ["saga", "newton-cd"], []),
}


def loosest(model, inputs, labels):
    """A fit at the largest tolerance that comes within GAP of the model's minimum."""
    best = LogisticRegression(**model.get_params() | {"tol": 1e-7})
    least = objective(best.fit(inputs, labels), inputs, labels)
    for tolerance in (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 3e-7, 1e-7, 1e-8):
        gap = objective(model.set_params(tol=tolerance).fit(inputs, labels), inputs, labels) - least
        assert gap > -GAP / 100
        if gap < GAP:
            return lambda: model.fit(inputs, labels)
    pytest.fail(f"{model} stops {gap} above the minimum")


def race(compare, work, inputs, labels, solvers, **options):
    candidates = {"catfast": loosest(LogisticRegression(**options), inputs, labels)}
    for solver in solvers:
        peer = linear_model.LogisticRegression(
            solver=solver, max_iter=1000, random_state=0, **options
        )
        candidates[f"scikit-learn {solver}"] = loosest(peer, inputs, labels)
    small = len(labels) < 10_000
    compare(
        f"estimator fit, {work}", candidates, rounds=7 if small else 3, warm_up=small, rest=0.15
    )


# Independent columns of one scale are the easiest problem there is, and the peers' best case.
@pytest.mark.parametrize("columns", ["independent", "correlated"])
@pytest.mark.parametrize("case", CASES)
def test_fit(compare, request, case, columns):
    rows, width, solvers, slow_solvers = CASES[case]
    if request.config.getoption("long"):
        solvers = solvers + slow_solvers
    torch.manual_seed(0)
    values = torch.randn(rows, width)
    if columns == "correlated":
        values.addmm_(torch.randn(rows, 10), torch.randn(10, width), alpha=0.3)
    labels = (
        torch.rand(rows) < torch.sigmoid(values @ torch.randn(width) * 2 / width**0.5)
    ).numpy()
    race(compare, f"{case}, {columns} columns", values.double().numpy(), labels, solvers)


@pytest.mark.parametrize("case", SPARSE_CASES)
def test_sparse_fit(compare, request, case):
    *shape, C, l1_ratio, solvers, slow_solvers = SPARSE_CASES[case]
    if request.config.getoption("long"):
        solvers = solvers + slow_solvers
    race(compare, f"TF-IDF {case}", *documents(*shape), solvers, alpha=1 / C, l1_ratio=l1_ratio)
