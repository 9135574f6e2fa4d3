"""Calibration, thresholds and verdicts, through whole runs."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import catfast
from tests.data.samples import write_csv

pytestmark = pytest.mark.filterwarnings("ignore::catfast.errors.CatfastWarning")


def faint_pictures(count, share, seed=0, brighter=25):
    """Noise, with an upper half that is a little brighter in the positives."""
    random = np.random.default_rng(seed)
    labels = (np.arange(count) < share * count).astype(int)
    pixels = random.normal(100, 30, (count, 8, 8, 3))
    pixels[:, :4] += (brighter * labels + random.normal(0, 12, count))[:, None, None, None]
    return pixels.clip(0, 255).astype(np.uint8), labels


def rows(count, share, seed=0, apart=2.2):
    labels = (np.arange(count) < share * count).astype(int)
    features = np.random.default_rng(seed).normal(size=(count, 3))
    features[:, 0] += apart * labels
    return features, labels


def as_file(features, labels):
    lines = [[*row, label] for row, label in zip(features.tolist(), labels, strict=True)]
    return write_csv(Path("rows.csv"), [["a", "b", "c", "y"], *lines])


@pytest.mark.parametrize("share", [0.05, 0.1])
def test_pictures_get_the_shares_of_the_data_and_a_threshold_that_balances_them(share):
    run = catfast.fit(faint_pictures(1500, share), epochs=3, device="cpu")
    pixels, labels = faint_pictures(2000, share, seed=1)
    for model in run.models.values():
        probabilities = model.predict_proba(pixels)
        assert probabilities.mean() == pytest.approx(share, abs=0.02)
        assert probabilities[labels == 0].mean() < share
        assert model.threshold == pytest.approx(share)
        assert model.evaluate((pixels, labels))["balanced_accuracy"] > 0.7


@pytest.mark.parametrize("validation_size", [0, 0.01, 0.1])
def test_a_table_keeps_its_share_with_any_validation_part(validation_size):
    run = catfast.fit(rows(600, 0.1), validation_size=validation_size)
    assert run.predict_proba(rows(2000, 0.1, seed=1)[0]).mean() == pytest.approx(0.1, abs=0.02)
    assert run.best.threshold == 0.5


def test_without_validation_data_pictures_still_get_their_share():
    run = catfast.fit(faint_pictures(600, 0.1), "lr", validation_size=0, device="cpu")
    assert run.metrics["models"]["lr"]["chosen_on"] == "train"
    found = run.predict_proba(faint_pictures(2000, 0.1, seed=1)[0])
    assert found.mean() == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(("count", "share", "epochs"), [(60, 0.5, 60), (400, 0.05, 15)])
def test_a_cnn_that_is_always_right_is_sure(count, share, epochs):
    data = faint_pictures(count, share, brighter=130)
    model = catfast.fit(data, "cnn", epochs=epochs, device="cpu").best
    scores = model.evaluate(faint_pictures(400, share, seed=1, brighter=130), threshold=0.99)
    assert (model.threshold, scores["precision"]) == (share, 1)
    assert scores["recall"] > 0.9


@pytest.mark.parametrize("options", [{}, {"recall": 0.8}, {"precision": 0.6, "folds": 2}], ids=str)
def test_the_test_data_chooses_nothing(options):
    def chosen(test_data):
        data = faint_pictures(120, 0.3)
        run = catfast.fit(data, test_data=test_data, epochs=2, device="cpu", **options)
        assert run.best is run.models[run.metrics["best"]]
        return run.metrics["best"], [model.to_bytes() for model in run.models.values()]

    pixels, labels = faint_pictures(60, 0.1, seed=1)
    assert chosen(faint_pictures(40, 0.3, seed=2)) == chosen((pixels, 1 - labels))


def test_a_rare_class_is_judged_by_its_ranking_and_its_recall(command):
    data = as_file(*rows(3000, 0.02))
    out = command("train", "--data", data, "--label", "y", "--recall", 0.8, "--out", "out").out
    metrics = json.loads(Path("out/metrics.json").read_text())
    assert metrics["models"]["lr"]["test"]["accuracy"] < metrics["baseline"]["accuracy"]
    assert "lr ranks the examples better than the baseline, beyond chance" in out
    leading = r"baseline\n +PR AUC .*\n +95% interval .*\n +Recall .*\n +95% interval "
    assert re.search(leading, out)
    assert re.search(leading, command("evaluate", "out/lr.safetensors", "--data", data).out)


def test_a_miss_cost_sets_the_threshold_and_the_report_shows_the_trade_off(command):
    data = as_file(*rows(2000, 0.1))
    out = command("train", "--data", data, "--label", "y", "--miss-cost", 9, "--out", "out").out
    assert re.search(r"Threshold +0\.1 ", out)
    model, fresh = catfast.load("out/lr.safetensors"), rows(5000, 0.1, seed=1)

    def cost(threshold):
        (_, alarms), (misses, _) = model.evaluate(fresh, threshold)["confusion_matrix"]
        return 9 * misses + alarms

    assert cost(None) < min(cost(0.02), cost(0.4))
    scores = json.loads(Path("out/metrics.json").read_text())["models"]["lr"]["test"]
    (_, alarms), (misses, _) = scores["confusion_matrix"]
    saved = re.search(r'class="saved">(.*?)</tr>', Path("out/report.html").read_text(), re.S)[1]
    cells = [float(cell) for cell in re.findall(r"<td>(.*?)</td>", saved)]
    assert cells == [9, 0.1, misses, alarms, 9 * misses + alarms]


def test_a_column_that_gives_the_answer_away_is_named_beside_the_scores(command):
    features, labels = rows(200, 0.5, apart=0)
    features[:, 1] = labels
    out = command("train", "--data", as_file(features, labels), "--label", "y", "--out", "out").out
    assert "Column 'b' gives the answer away" in out.partition("Scores on")[2]
    page = Path("out/report.html").read_text().partition("<h2>Scores on")[2].partition("<h2>")[0]
    assert "Column &#39;b&#39; gives the answer away" in page
