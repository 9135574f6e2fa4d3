"""The estimator's fit beside scikit-learn's solvers, each run to the same loss."""

import numpy as np
import pytest
import torch
from sklearn import linear_model

from catfast.estimators import LogisticRegression

# A fit counts once its objective is within this of the minimum.
GAP = 1e-6

# On the large inputs lbfgs is scikit-learn's fastest solver by far, and --long adds the next ones.
CASES = {
    "5,000 x 57": (5000, 57, ["lbfgs", "newton-cg", "newton-cholesky", "liblinear"], []),
    "1,000,000 x 100": (1_000_000, 100, ["lbfgs"], ["newton-cg", "newton-cholesky"]),
    "50,000 x 2,000": (50_000, 2000, ["lbfgs"], ["newton-cg"]),
}


def objective(model, inputs, labels):
    weights = model.coef_[0]
    logits = inputs @ weights + model.intercept_
    return (np.logaddexp(0, np.where(labels, -logits, logits)).sum() + weights @ weights / 2) / len(
        labels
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
    inputs = values.double().numpy()
    least = objective(LogisticRegression(tol=1e-7).fit(inputs, labels), inputs, labels)

    def loosest(model):
        for tolerance in (1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6):
            gap = (
                objective(model.set_params(tol=tolerance).fit(inputs, labels), inputs, labels)
                - least
            )
            assert gap > -GAP / 100
            if gap < GAP:
                return lambda: model.fit(inputs, labels)
        pytest.fail(f"{model} stops {gap} above the minimum")

    candidates = {"catfast": loosest(LogisticRegression())}
    for solver in solvers:
        candidates[f"scikit-learn {solver}"] = loosest(
            linear_model.LogisticRegression(solver=solver, max_iter=1000)
        )
    small = rows < 10_000
    compare(
        f"estimator fit, {case}, {columns} columns",
        candidates,
        rounds=7 if small else 3,
        warm_up=small,
        rest=0.15,
    )
