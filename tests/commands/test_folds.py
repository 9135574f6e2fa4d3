"""Cross-validation, predictions.csv and the likely wrong labels."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import catfast
from tests.commands.test_probabilities import rows
from tests.data.samples import pictures, write_csv

pytestmark = pytest.mark.filterwarnings("ignore::catfast.errors.CatfastWarning")


def predictions(folder):
    with open(Path(folder) / "predictions.csv", newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_predictions_are_the_saved_models_answers_on_the_held_out_examples(photo_run):
    found = predictions(photo_run.folder)
    assert sorted(row["part"] for row in found) == ["test"] * 12 + ["validation"] * 4
    assert all(Path(row["input"]).parent.name == row["label"] for row in found)
    for name in photo_run.models:
        model = catfast.load(photo_run.folder / f"{name}.safetensors")
        expected = model.predict_proba([row["input"] for row in found])
        written = [float(row[f"probability_{name}"]) for row in found]
        np.testing.assert_allclose(written, expected, rtol=1e-4)


def test_with_nothing_held_out_the_training_examples_are_listed(tmp_path):
    catfast.fit(rows(6, 0.5), out=tmp_path)
    assert [row["part"] for row in predictions(tmp_path)] == ["train"] * 6


def test_the_mean_and_the_spread_are_those_of_the_folds_predictions(command, table):
    out = command("train", "--data", table, "--label", "bought", "--folds", 4, "--out", "out").out
    found = predictions("out")
    assert [row["input"] for row in found] == [f"{table}:{number}" for number in range(1, 401)]
    areas = []
    for number in range(1, 5):
        fold = [row for row in found if row["part"] == f"fold {number}"]
        chances = [float(row["probability_lr"]) for row in fold]
        areas.append(roc_auc_score([row["label"] == "yes" for row in fold], chances))
    model = json.loads(Path("out/metrics.json").read_text())["models"]["lr"]
    assert list(model["cross_validation"]) == list(model["test"])
    assert (model["cross_validation"]["count"], model["chosen_on"]) == (320, "cross_validation")
    assert model["cross_validation"]["roc_auc"] == pytest.approx(np.mean(areas))
    assert f"{np.mean(areas):.3f} +- {np.std(areas, ddof=1):.3f}" in out
    assert out.count("Model lr") == 1


def test_a_network_is_calibrated_on_its_own_answers():
    models = catfast.fit(pictures(side=8), folds=2, epochs=1, device="cpu").metrics["models"]
    assert [each["chosen_on"] for each in models.values()] == ["cross_validation", "validation"]


def test_a_recall_is_chosen_on_the_folds_and_needs_no_validation_part():
    run = catfast.fit(rows(2000, 0.1), "lr", folds=4, recall=0.9, validation_size=0)
    assert run.metrics["models"]["lr"]["cross_validation"]["recall"] == pytest.approx(0.9, abs=0.04)
    assert run.best.evaluate(rows(5000, 0.1, seed=1))["recall"] == pytest.approx(0.9, abs=0.04)


def test_random_labels_score_chance_and_groups_widen_the_interval(tmp_path):
    random = np.random.default_rng(0)
    patient = np.arange(60).repeat(10)
    features = random.normal(size=(60, 40))[patient] + random.normal(0, 0.05, (600, 40))
    lines = [[f"p{p}", *row, p % 2] for p, row in zip(patient, features.tolist(), strict=True)]
    header = ["patient", *(f"x{n}" for n in range(40)), "ill"]
    data = write_csv(tmp_path / "visits.csv", [header, *lines])
    run = catfast.fit(data, "lr", label="ill", group="patient", folds=4)
    for part in ("cross_validation", "test"):
        for key in ("accuracy_interval", "roc_auc_interval"):
            low, high = run.metrics["models"]["lr"][part][key]
            assert low < 0.5 < high
            assert high - low > 0.2
    assert not run.metrics["comparisons"][0]["exceeds_chance"]


def test_in_time_the_latest_validation_rows_calibrate(tmp_path):
    features, labels = rows(600, 0.5)
    days = np.random.default_rng(0).permutation(600)
    lines = [[day, row[0], y] for day, row, y in zip(days, features, labels, strict=True)]
    data = write_csv(tmp_path / "days.csv", [["day", "a", "y"], *lines])
    run = catfast.fit(data, "lr", label="y", time="day", folds=3, out=tmp_path)
    assert run.metrics["models"]["lr"]["chosen_on"] == "validation"
    listed = sorted(predictions(tmp_path), key=lambda r: days[int(r["input"].split(":")[-1]) - 1])
    parts = [row["part"] for row in listed]
    assert parts == sorted(parts)
    assert set(parts) == {"fold 1", "fold 2", "fold 3", "test"}


@pytest.mark.parametrize("folds", [None, 4])
def test_flipped_labels_lead_the_likely_wrong_ones(tmp_path, folds):
    features, labels = rows(400, 0.4, apart=7)
    flipped = np.arange(5, 400, 40)
    labels[flipped] ^= 1
    run = catfast.fit((features, labels), folds=folds, out=tmp_path)
    named = [int(each["input"].rpartition(":")[2]) for each in run.metrics["likely_wrong_labels"]]
    assert sorted(named[:10]) == (flipped + 1).tolist()
    section = (tmp_path / "report.html").read_text().partition("Likely wrong labels")[2]
    assert list(map(int, re.findall(r">data row (\d+)<", section.partition("<h2>")[0]))) == named


def test_flipped_labels_are_found_where_lr_learns_nothing():
    features = np.random.default_rng(0).normal(size=(800, 2))
    labels = features.prod(axis=1) > 0
    flipped = np.flatnonzero(np.abs(features).min(axis=1) > 0.5)[:10]
    labels[flipped] ^= True
    listed = catfast.fit((features, labels)).metrics["likely_wrong_labels"]
    assert {int(each["input"].rpartition(":")[2]) for each in listed[:10]} == set(flipped + 1)


def test_with_nothing_held_out_lr_is_a_tables_best():
    run = catfast.fit(rows(40, 0.5), test_size=0, validation_size=0)
    assert (list(run.models), run.best.kind) == (["lr", "mlp"], "lr")


@pytest.mark.parametrize("folds", [None, 5])
def test_flipped_diagnoses_are_found(public_data, tmp_path, folds):
    with open(public_data / "tables/breast_cancer.csv", newline="") as file:
        header, *lines = csv.reader(file)
    counts = []
    for seed in range(10):
        flipped = set(np.random.default_rng(seed).choice(len(lines), 20, replace=False) + 1)
        changed = [
            [id, "BM"[(label == "M") != (number in flipped)], *rest]
            for number, (id, label, *rest) in enumerate(lines, 1)
        ]
        data = write_csv(tmp_path / "flipped.csv", [header, *changed])
        run = catfast.fit(data, label="diagnosis", folds=folds)
        listed = run.metrics["likely_wrong_labels"]
        counts.append(len(flipped & {int(each["input"].rpartition(":")[2]) for each in listed}))
    print(counts)
    assert np.mean(counts) >= 18
