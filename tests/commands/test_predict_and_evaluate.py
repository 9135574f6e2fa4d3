import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.data.samples import customers, write_csv


def rows_of(result):
    header, *rows = csv.reader(io.StringIO(result.out))
    assert header == ["input", "probability", "label"]
    return rows


def test_predicting_files_and_folders(command, photos, photo_run):
    model = photo_run.folder / "cnn.safetensors"
    rows = rows_of(command("predict", model, photos / "cat/1.png", photos))
    assert (len(rows), rows[0][0]) == (61, str(photos / "cat/1.png"))
    assert all(Path(name).parent.name == label for name, _, label in rows)
    expected = photo_run.models["cnn"].predict_proba([name for name, _, _ in rows])
    np.testing.assert_allclose([float(row[1]) for row in rows], expected, rtol=1e-5)
    rows = rows_of(command("predict", model, photos, "--threshold", 1))
    assert {label for _, _, label in rows} == {"non-cat"}


def test_unreadable_photos_are_listed_and_counted(command, photos, photo_run):
    model = photo_run.folder / "lr.safetensors"
    shutil.copytree(photos, "mine")
    Path("mine/cat/broken.jpg").write_text("no")
    result = command("predict", model, "mine")
    assert len(rows_of(result)) == 60
    assert "broken.jpg: not an image" in result.err
    assert "skipped 1" in result.err
    assert (
        len(rows_of(command("predict", model, "mine/cat/broken.jpg", "mine/cat/1.png", status=1)))
        == 1
    )
    scores = json.loads(command("evaluate", model, "--data", "mine", "--json").out)
    assert (scores["count"], len(scores["skipped"])) == (60, 1)


def test_predicting_a_table_by_its_column_names(command, table, table_run, tmp_path):
    model = table_run.folder / "lr.safetensors"
    rows = rows_of(command("predict", model, table))
    assert [row[0] for row in rows] == [f"{table}:{number}" for number in range(1, 401)]
    truth = [row[-1] for row in customers(400)[1:]]
    assert np.mean([row[2] == label for row, label in zip(rows, truth, strict=True)]) > 0.85

    new = [row[-2::-1] for row in customers(400)[:4]]
    new[3][0] = "east"
    result = command("predict", model, write_csv(tmp_path / "new.csv", new), "--id", "customer_id")
    assert [row[0] for row in rows_of(result)] == ["700", "703", "706"]
    assert [float(row[1]) for row in rows_of(result)[:2]] == pytest.approx(
        [float(row[1]) for row in rows[:2]], rel=1e-4
    )
    assert "never saw" in result.err
    assert "'east'" in result.err


def test_a_bad_cell_stops_prediction_unless_it_is_declared_missing(command, table_run, tmp_path):
    write_csv(tmp_path / "new.csv", "age,income,region\n30,lots,north\n30,,north\n")
    arguments = ("predict", table_run.folder / "lr.safetensors", "new.csv")
    assert "data row 1 has 'lots'" in command(*arguments, status=1).err
    first, second = rows_of(command(*arguments, "--missing", "lots"))
    assert first[1] == second[1]


def test_evaluate_agrees_with_training_on_the_same_test_data(command, table, tmp_path):
    write_csv(tmp_path / "test.csv", customers(100, seed=5))
    command(
        "train", "--data", table, "--label", "bought", "--test-data", "test.csv", "--out", "out"
    )
    trained = json.loads(Path("out/metrics.json").read_text())["models"]["lr"]["test"]
    arguments = ("evaluate", "out/lr.safetensors", "--data", "test.csv")
    scores = json.loads(command(*arguments, "--json").out)
    assert {key: scores[key] for key in trained} == trained
    assert json.loads(command(*arguments, "--json", "--threshold", 0).out)["recall"] == 1
    text = command(*arguments).out
    assert "positive 'yes'" in text
    assert f"{trained['accuracy']:.1%}" in text


def test_evaluating_by_group_counts_a_customers_rows_as_one(command, table_run, tmp_path):
    header, *rows = customers(100, seed=5)

    def interval(repeats, *options):
        data = write_csv(tmp_path / "visits.csv", [header, *rows * repeats])
        model = table_run.folder / "lr.safetensors"
        out = command("evaluate", model, "--data", data, "--json", *options).out
        return json.loads(out)["accuracy_interval"]

    assert interval(9, "--group", "customer_id") == pytest.approx(interval(1), abs=0.005)
    assert np.ptp(interval(9)) < np.ptp(interval(1)) / 2


def test_evaluating_one_class(command, photos, photo_run):
    shutil.copytree(photos / "cat", "only/cat")
    arguments = ("evaluate", photo_run.folder / "lr.safetensors", "--data", "only", "--json")
    scores = json.loads(command(*arguments).out)
    assert (scores["recall"], scores["roc_auc"]) == (1, None)


def test_mistakes(command, photos, photo_run, table, table_run):
    pictures, rows = (run.folder / "lr.safetensors" for run in (photo_run, table_run))
    Path("empty").mkdir()
    for arguments, cause in (
        ((pictures, table), "takes pictures"),
        ((rows, photos), "takes a table"),
        ((pictures, "empty"), "holds no photos"),
        ((pictures, photos, "absent.jpg"), "absent.jpg does not exist"),
        ((pictures, photos, "--threshold", 50), "from 0 to 1"),
        ((photo_run.folder, photos), "Give a .safetensors file"),
    ):
        result = command("predict", *arguments, status=1)
        assert (cause in result.err, result.out) == (True, "")


def test_info(command, table_run):
    assert "instruction set" in command("info").out
    assert "'age', 'income'" in command("info", table_run.folder / "lr.safetensors").out
