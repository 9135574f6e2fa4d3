import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

from catfast.metrics import Answers, mean_score, measure, score, sigmoid, threshold_for
from catfast.uncertainty import mcnemar

INTERVALS = ("accuracy", "balanced_accuracy", "precision", "recall", "roc_auc", "pr_auc")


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
    found = score(Answers.at(0.3, targets, logits))
    assert found.pop("confusion_matrix") == metrics.confusion_matrix(targets, predicted).tolist()
    interval = stats.binomtest((predicted == targets).sum(), len(targets)).proportion_ci(
        method="wilson"
    )
    assert found["accuracy_interval"] == pytest.approx(list(interval))
    for key in INTERVALS:
        low, high = found.pop(f"{key}_interval")
        assert 0 <= low <= found[key] <= high <= 1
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
    found = score(Answers.at(0.5, np.array([0, 1], np.uint8), np.zeros(2)))
    assert (found["confusion_matrix"], found["precision"]) == ([[1, 0], [1, 0]], None)


@pytest.mark.parametrize(("first", "second"), [(1, 0), (0, 6), (5, 5), (12, 3), (50_000, 50_700)])
def test_mcnemar_is_the_exact_binomial_test(first, second):
    right = np.repeat([[True, False], [False, True], [True, True]], [first, second, 9], axis=0)
    expected = stats.binomtest(first, first + second).pvalue
    groups = np.arange(len(right))
    assert mcnemar(*right.T, groups) == pytest.approx(expected)
    assert mcnemar(*right.repeat(3, axis=0).T, groups.repeat(3)) == pytest.approx(expected)
    assert mcnemar(right[:, 0], right[:, 0], groups) == 1


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("aim", "other"), [("precision", "recall"), ("recall", "precision")])
def test_the_threshold_is_the_best_that_meets_the_goal(seed, aim, other):
    targets, logits = sample(seed)
    probabilities = sigmoid(logits)
    threshold, reached = threshold_for(targets, probabilities, aim, 0.8)
    cuts = (0, *np.unique(probabilities)[:-1])
    options = [measure(Answers.at(cut, targets, logits)) for cut in cuts]
    goal = min(0.8, max(option[aim] for option in options))
    found = measure(Answers.at(threshold, targets, logits))
    assert found[aim] == reached >= goal
    assert found[other] == max(option[other] for option in options if option[aim] >= goal)


def patients(random, count, visits, share):
    """The visits of a patient have one label, and scores that are much alike."""
    groups = np.arange(count).repeat(visits)
    targets = (groups < share * count).astype(np.uint8)
    noise = random.normal(size=count)[groups] + 0.3 * random.normal(size=len(groups))
    return Answers.at(0.5, targets, noise + 2 * targets - 1, groups)


@pytest.mark.parametrize(("count", "visits", "share"), [(600, 1, 0.03), (40, 10, 0.5)])
def test_intervals_hold_the_true_score_and_are_not_much_too_wide(count, visits, share):
    random = np.random.default_rng(0)
    truth = measure(patients(random, 100_000 // visits, visits, share))
    samples = [score(patients(random, count, visits, share)) for _ in range(150)]
    for key in INTERVALS:
        low, high = np.transpose([each[f"{key}_interval"] for each in samples])
        assert ((low <= truth[key]) & (truth[key] <= high)).mean() > 0.9, key
        # A fixed number of positives steadies the precision, which its interval does not assume.
        if key != "precision":
            assert (high - low).mean() < 1.4 * 3.92 * np.std([each[key] for each in samples]), key


def test_a_perfect_score_is_as_sure_as_its_groups_are_many():
    targets = np.arange(300) % 6 // 3
    few, many = (
        score(Answers.at(0.5, targets, targets - 0.5, groups))
        for groups in (np.arange(300) % 6, None)
    )
    for key in INTERVALS:
        assert few[f"{key}_interval"][0] < 0.7 < 0.97 < many[f"{key}_interval"][0] < 1


def test_a_fold_that_leaves_a_score_undefined_is_left_out_of_its_mean():
    logits = np.array([-1.0, 1, 2])
    folds = [Answers.at(0.5, np.array(t), logits) for t in ([0, 1, 1], [1, 0, 1], [0, 0, 0])]
    means, spread = mean_score(folds)
    assert (means["count"], means["recall"], means["roc_auc"]) == (9, 0.75, 0.75)
    assert spread["recall"] == pytest.approx(np.std([1, 0.5], ddof=1))
    assert means["accuracy"] == pytest.approx(5 / 9)
