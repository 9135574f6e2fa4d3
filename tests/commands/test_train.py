import errno
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from catfast.runs.folder import claim
from tests.data.samples import write_csv

FILES = ["cnn.safetensors", "lr.safetensors", "metrics.json", "predictions.csv", "report.html"]


def contents(folder):
    return {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}


def metrics(folder):
    return json.loads((Path(folder) / "metrics.json").read_text())


def test_the_demo_as_a_user_runs_it(tmp_path):
    arguments = ["-m", "catfast.train", "--epochs", "1", "--out", tmp_path]
    result = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=True
    )
    for expected in (
        "Device:",
        "Kernels:",
        "drawn",
        "positive 'cat'",
        "Linear(12288, 1)",
        "ConvPool2d(3, 16)",
    ):
        assert expected in result.stdout
    assert re.search(r"lr +cnn +baseline\n +Accuracy .* 50\.0%", result.stdout)
    assert re.search(r"cnn: epoch 1, training loss [\d.]+, validation loss", result.stderr)
    assert list(contents(tmp_path)) == FILES


def test_help_imports_nothing_heavy():
    arguments = ["-X", "importtime", "-m", "catfast", "train", "--help"]
    result = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=True
    )
    assert "--test-data" in result.stdout
    assert not re.search(r"\| +(torch|numpy|rich|pyarrow)$", result.stderr, re.MULTILINE)


def test_metrics_json(photo_run):
    found = metrics(photo_run.folder)
    assert (found["device"], found["data"]["classes"]) == ("cpu", ["non-cat", "cat"])
    assert [found["data"][part] for part in ("train", "validation", "test")] == [44, 4, 12]
    assert found["baseline"]["accuracy"] == 0.5
    for model in ("lr", "cnn"):
        assert found["models"][model]["seconds"] > 0
        scores = found["models"][model]["test"]
        assert (
            min(scores[key] for key in ("accuracy", "balanced_accuracy", "roc_auc", "pr_auc")) > 0.9
        )
        assert scores["loss"] < found["baseline"]["loss"]


def test_each_run_gets_a_new_folder_and_a_seed_fixes_its_models(command, photos):
    for seed in (3, 3, 4):
        command("train", "--data", photos, "--epochs", 2, "--seed", seed, "--device", "cpu")
    first, again, other = map(contents, sorted(Path("runs").iterdir()))
    for name in FILES[:2]:
        assert first[name] == again[name] != other[name]


def test_an_earlier_run_is_replaced_only_on_request(command, photos):
    arguments = ("train", "--data", photos, "--epochs", 1, "--out", "out")
    command(*arguments)
    Path("out/notes.txt").write_text("mine")
    before = contents("out")
    assert "--overwrite" in command(*arguments, status=1).err
    assert contents("out") == before
    command(*arguments, "--overwrite", "--model", "lr", "--optimizer", "sgd", "--no-augment")
    assert list(contents("out")) == sorted([*FILES[1:], "notes.txt"])
    assert metrics("out")["models"]["lr"]["settings"]["optimizer"] == "sgd"


def test_a_full_disk_leaves_the_earlier_run_whole(command, photos, monkeypatch):
    arguments = ("train", "--data", photos, "--epochs", 1, "--out", "out", "--overwrite")
    command(*arguments)
    before = contents("out")
    room = iter(range(3))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    assert "No space left" in command(*arguments, "--seed", 1, status=1).err
    after = contents("out")
    assert after.pop("checkpoint.safetensors")  # The new run is not lost either.
    assert after == before


def test_an_unusable_folder_is_found_before_training(command, photos):
    Path("file").touch()
    result = command("train", "--data", photos, "--out", "file/out", status=1)
    assert ("Cannot write to the folder" in result.err, result.out) == (True, "")
    with claim(Path("busy"), overwrite=False):
        assert "Another run" in command("train", "--out", "busy", status=1).err
        assert "Another run" in command("train", "--out", "busy", status=1).err


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_cuda_falls_back_or_fails_on_request(command, photos, monkeypatch):
    arguments = ("train", "--data", photos, "--model", "lr", "--device", "cuda", "--epochs", 1)
    monkeypatch.delenv("CATFAST_REQUIRE_CUDA", raising=False)
    assert command(*arguments, "--out", "out").err.count("Using the CPU, because") == 1
    assert metrics("out")["device"] == "cpu"
    monkeypatch.setenv("CATFAST_REQUIRE_CUDA", "1")
    assert "CUDA cannot be used" in command(*arguments, status=1).err


def test_the_six_points_train_with_a_notice(command, tmp_path):
    write_csv(tmp_path / "six.csv", "x1,x2,y\n1,2,0\n2,3,0\n3,4,0\n4,4,1\n5,3,1\n6,2,1\n")
    result = command("train", "--data", "six.csv", "--label", "y", "--out", "out")
    assert "too small to test on" in result.err
    assert "6 training examples" in result.out
    found = metrics("out")
    assert (found["data"]["shape"], found["models"]["lr"]["test"]) == ([2], None)
    assert found["models"]["lr"]["train"]["roc_auc"] == 1
    arguments = ("train", "--data", "six.csv", "--label", "y", "--recall", 0.9)
    assert "needs validation data" in command(*arguments, status=1).err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--data absent.h5", "absent.h5 does not exist"),
        ("--model forest", "--model must be one of"),
        ("--device tpu", "--device must be"),
        ("--epochs 0", "--epochs must be"),
        ("--image-size 5000", "--image-size must be"),
        ("--test-size 20", "--test-size must be"),
        ("--precision 90", "--precision must be"),
        ("--precision 0.9 --recall 0.9", "Give one"),
        ("--recall 0.9 --miss-cost 5", "--recall and --miss-cost. Give one"),
        ("--miss-cost 0", "--miss-cost must be"),
        ("--folds 1", "--folds must be"),
        ("--data PHOTOS --folds 40", "Use fewer --folds"),
        ("--backbone resnet18", "Add --model pretrained"),
        ("--data TABLE", "with --label. Its columns are 'customer_id'"),
        ("--data TABLE --label region", "3 classes"),
        ("--data TABLE --label bought --model cnn", "needs pictures"),
        ("--data TABLE --label bought --encoding klingon", "'klingon' is not known"),
        ("--data TABLE --label bought --test-data PHOTOS", "takes a table"),
        ("--data PHOTOS --optimizer lbfgs", "cannot train the cnn"),
    ],
)
def test_a_mistake_is_one_message_and_leaves_nothing(command, photos, table, arguments, cause):
    words = [{"TABLE": table, "PHOTOS": photos}.get(word, word) for word in arguments.split()]
    result = command("train", *words, status=1)
    assert cause in result.err.splitlines()[-1]
    assert (result.out, list(Path().glob("runs/*"))) == ("", [])
