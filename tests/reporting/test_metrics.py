import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

from catfast.reporting.metrics import mcnemar, score, sigmoid, threshold_for


def sample(seed):
    """With tied scores, and with logits far into the tails."""
    random = np.random.default_rng(seed)
    count = random.integers(20, 400)
    targets = (np.arange(count) < random.integers(3, count - 3)).astype(np.uint8)
    return targets, random.normal(targets - 0.5).round(seed % 3) * (1, 50)[seed % 2]


@pytest.mark.parametrize("seed", range(12))
def test_scores_are_those_of_scikit_learn(seed):
    targets, logits = sample(seed)
    predicted = special.expit(logits) > 0.3
    found = score(targets, logits, 0.3)
    assert found.pop("confusion_matrix") == metrics.confusion_matrix(targets, predicted).tolist()
    interval = stats.binomtest((predicted == targets).sum(), len(targets)).proportion_ci(
        method="wilson"
    )
    assert found.pop("accuracy_interval") == pytest.approx(list(interval))
    assert found == pytest.approx(
        {
            "count": len(targets),
            "accuracy": metrics.accuracy_score(targets, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(targets, predicted),
            "precision": metrics.precision_score(targets, predicted),
            "recall": metrics.recall_score(targets, predicted),
            "f1": metrics.f1_score(targets, predicted),
            "roc_auc": metrics.roc_auc_score(targets, logits),
            "pr_auc": metrics.average_precision_score(targets, logits),
            "loss": -special.log_expit(np.where(targets, logits, -logits)).mean(),
        }
    )


def test_exactly_one_half_is_negative():
    found = score(np.array([0, 1], np.uint8), np.zeros(2), 0.5)
    assert (found["confusion_matrix"], found["precision"]) == ([[1, 0], [1, 0]], None)


@pytest.mark.parametrize(("first", "second"), [(1, 0), (0, 6), (5, 5), (12, 3), (50_000, 50_700)])
def test_mcnemar_is_the_exact_binomial_test(first, second):
    right = np.repeat([[True, False], [False, True], [True, True]], [first, second, 9], axis=0)
    expected = stats.binomtest(first, first + second).pvalue
    assert mcnemar(*right.T)["p_value"] == pytest.approx(expected)
    assert mcnemar(right[:, 0], right[:, 0])["p_value"] == 1


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("measure", "other"), [("precision", "recall"), ("recall", "precision")])
def test_the_threshold_is_the_best_that_meets_the_goal(seed, measure, other):
    targets, logits = sample(seed)
    probabilities = sigmoid(logits)
    threshold, reached = threshold_for(targets, probabilities, measure, 0.8)
    options = [score(targets, logits, cut) for cut in (0, *np.unique(probabilities)[:-1])]
    goal = min(0.8, max(option[measure] for option in options))
    found = score(targets, logits, threshold)
    assert found[measure] == reached >= goal
    assert found[other] == max(option[other] for option in options if option[measure] >= goal)
