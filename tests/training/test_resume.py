"""Stopping a run in any way, and going on with it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import catfast
from catfast.errors import CatfastError
from catfast.runs.options import NEW_FOLDER
from catfast.training import checkpoints
from catfast.training.observer import SilentObserver
from catfast.training.step import Step
from tests.data.samples import messages, write_folders

OPTIONS = {"epochs": 4, "batch_size": 8, "device": "cpu", "observer": SilentObserver()}
STEPS = 4 * 6  # a model's, on the 44 pictures that are left for training


def pictures(shift=0):
    """Made without a random generator, so that the stored checkpoints' data never changes."""
    labels = np.arange(60) % 2
    pixels = (np.arange(60 * 8 * 8 * 3).reshape(60, 8, 8, 3) ** 2 + shift) % 199
    return (pixels + 40 * labels[:, None, None, None]).astype(np.uint8), labels


def models_in(folder):
    return {kind: (folder / f"{kind}.safetensors").read_bytes() for kind in ("lr", "cnn")}


def histories(folder):
    models = json.loads((folder / "metrics.json").read_text())["models"]
    return {kind: model["history"] for kind, model in models.items()}


@pytest.fixture(autouse=True)
def ctrl_c_works():
    """A shell starts background jobs with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return catfast.fit(pictures(), out=tmp_path_factory.mktemp("unbroken"), **OPTIONS).folder


@pytest.fixture
def steps(monkeypatch):
    """Counts the steps, and does `actions[n]` in the middle of step n."""
    real = Step._compute

    def compute(step, *batch):
        compute.taken += 1
        compute.actions.get(compute.taken, lambda step: None)(step)
        real(step, *batch)

    compute.taken, compute.actions = 0, {}
    monkeypatch.setattr(Step, "_compute", compute)
    return compute


def stop_at(steps, step, out, number=signal.SIGINT, **options):
    steps.actions[step] = lambda _: signal.raise_signal(number)
    with pytest.raises(KeyboardInterrupt if number == signal.SIGINT else SystemExit):
        catfast.fit(pictures(), out=out, **OPTIONS | options)


@pytest.mark.parametrize(
    ("step", "number"), [(5, signal.SIGINT), (STEPS, signal.SIGTERM), (STEPS + 9, signal.SIGTERM)]
)
def test_a_signal_loses_no_step(unbroken, steps, tmp_path, step, number):
    handler = signal.getsignal(number)
    stop_at(steps, step, tmp_path, number)
    assert signal.getsignal(number) == handler
    catfast.fit(pictures(), out=tmp_path, resume=True, **OPTIONS)
    assert steps.taken == 2 * STEPS
    assert models_in(tmp_path) == models_in(unbroken)
    assert histories(tmp_path) == histories(unbroken)
    assert not (tmp_path / checkpoints.FILE_NAME).exists()


def test_folds_resume_where_they_stopped(steps, tmp_path):
    whole = catfast.fit(pictures(), out=tmp_path / "whole", folds=2, **OPTIONS).folder
    total, steps.taken, out = steps.taken, 0, tmp_path / "stopped"
    stop_at(steps, 40, out, folds=2)
    assert list(checkpoints.decode(out / checkpoints.FILE_NAME)[1])[-1] == "cnn of fold 2"
    with pytest.raises(CatfastError, match="folds was 2 and is now 3"):
        catfast.fit(pictures(), out=out, resume=True, folds=3, **OPTIONS)
    catfast.fit(pictures(), out=out, resume=True, folds=2, **OPTIONS)
    assert (models_in(out), steps.taken) == (models_in(whole), total)
    assert (out / "predictions.csv").read_bytes() == (whole / "predictions.csv").read_bytes()


def orders():
    """Text beside a number whose effect is not straight."""
    notes, kinds = messages(120)
    amounts = np.random.default_rng(0).normal(size=120)
    return pa.table(
        {"note": notes, "amount": amounts, "y": np.equal(kinds, "spam") | (amounts**2 > 1)}
    )


def test_a_tables_models_resume_bit_for_bit(steps, tmp_path):
    options = OPTIONS | {"data": orders(), "label": "y"}
    whole = catfast.fit(**options)
    total, steps.taken = steps.taken, 0
    steps.actions[15] = lambda _: signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        catfast.fit(out=tmp_path, **options)
    catfast.fit(out=tmp_path, resume=True, **options)
    assert steps.taken == total
    for name in ("lr", "mlp"):
        assert (tmp_path / f"{name}.safetensors").read_bytes() == whole.models[name].to_bytes()


def test_the_models_and_the_photos_size_follow_the_run(steps, tmp_path):
    """As they must once the defaults are no longer those that it began with."""
    options = OPTIONS | {"data": write_folders(tmp_path / "photos")}
    began = {"model": "cnn", "image_size": 12}
    whole = catfast.fit(**options, **began)
    steps.actions[steps.taken + 3] = lambda _: signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        catfast.fit(out=tmp_path / "run", **options, **began)
    with pytest.raises(CatfastError, match=r"data is not the same.*--overwrite in place of"):
        catfast.fit(out=tmp_path / "run", resume=True, image_size=16, **options)
    for _ in ("unfinished", "finished"):
        run = catfast.fit(out=tmp_path / "run", resume=True, **options)
        assert (list(run.models), run.best.to_bytes()) == (["cnn"], whole.best.to_bytes())
    run = catfast.fit(out=tmp_path / "run", resume=True, overwrite=True, **options)
    assert (list(run.models), run.metrics["data"]["shape"]) == (["lr", "cnn"], [16, 16, 3])


def visits():
    """Made without a random generator. The first release left out the note and the day."""
    rows = np.arange(120)
    notes = [f"visit {n} went well{' indeed' * (n % 3)}" for n in rows]
    days = (np.datetime64("2024-01-01") + (rows * 7 % 113).astype("m8[D]")).astype(str)
    return pa.table({"amount": rows * 37 % 101 / 4, "note": notes, "day": days, "y": rows % 2})


def test_a_tables_checkpoint_of_the_first_release_resumes_with_its_own_options(steps, tmp_path):
    stored = Path(__file__).parent / "checkpoints" / "version1_table.safetensors"
    shutil.copy(stored, tmp_path / checkpoints.FILE_NAME)
    options = OPTIONS | {"label": "y", "optimizer": "adam"}
    run = catfast.fit(visits(), out=tmp_path, resume=True, **options)
    assert steps.taken == 4 * 11 - 9
    assert (list(run.models), run.best.preprocessing.feature_names()) == (["lr"], ["amount"])


def test_after_kill_9(tmp_path):
    np.savez(tmp_path / "data.npz", x=pictures()[0], y=pictures()[1])
    options = {"data": tmp_path / "data.npz", "epochs": 30, "batch_size": 8, "device": "cpu"}
    # Checkpoints follow each other without a break, so that the kill tends to land in one.
    program = f"""
import catfast, catfast.training.checkpoints as checkpoints
checkpoints._SHORTEST_INTERVAL, checkpoints._MOST_OF_THE_TIME = 0, 10
catfast.fit(**{options | {"data": str(options["data"]), "out": str(tmp_path / "run")}})
"""
    saved = tmp_path / "run" / checkpoints.FILE_NAME
    with subprocess.Popen([sys.executable, "-c", program]) as process:
        while process.poll() is None and not (saved.exists() and saved.stat().st_size > 500_000):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert 0 < checkpoints.decode(saved)[1]["cnn"].steps < 180
    catfast.fit(**options, out=tmp_path / "run", resume=True, observer=SilentObserver())
    catfast.fit(**options, out=tmp_path / "unbroken")
    assert models_in(tmp_path / "run") == models_in(tmp_path / "unbroken")
    assert sorted(os.listdir(tmp_path / "run")) == sorted(os.listdir(tmp_path / "unbroken"))


def test_a_stop_between_the_final_files(unbroken, steps, tmp_path, monkeypatch):
    def write_one(folder, files):
        (folder / "lr.safetensors").write_bytes(files["lr.safetensors"])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("catfast.runs.fit.write_run", write_one)
        with pytest.raises(KeyboardInterrupt):
            catfast.fit(pictures(), out=tmp_path, **OPTIONS)
    catfast.fit(pictures(), out=tmp_path, resume=True, **OPTIONS)
    assert (models_in(tmp_path), steps.taken) == (models_in(unbroken), 2 * STEPS)


def test_resuming_before_the_first_checkpoint_and_after_the_end(unbroken, steps, tmp_path):
    for _ in range(2):
        run = catfast.fit(pictures(), out=tmp_path, resume=True, **OPTIONS)
        assert (models_in(tmp_path), steps.taken) == (models_in(unbroken), 2 * STEPS)
        assert list(run.models) == ["lr", "cnn"]


def test_without_a_folder_the_latest_unfinished_run_goes_on(unbroken, steps, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stop_at(steps, 7, NEW_FOLDER)
    run = catfast.fit(pictures(), out=NEW_FOLDER, resume=True, **OPTIONS)
    assert list(Path("runs").iterdir()) == [run.folder]
    assert models_in(run.folder) == models_in(unbroken)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epochs": 5}, "epochs was 4 and is now 5"),
        ({"lr": 0.1}, "lr was the default and is now 0.1"),
        ({"model": "lr"}, "model was"),
        ({"data": pictures(shift=1)}, "the data is not the same"),
        ({"data": (pictures()[0], pictures()[1] + 1)}, "were '0', '1' and are now '1', '2'"),
        ({"resume": False}, "unfinished run"),
    ],
)
def test_another_run_is_refused(steps, tmp_path, change, message):
    stop_at(steps, 3, tmp_path)
    before = (tmp_path / checkpoints.FILE_NAME).read_bytes()
    with pytest.raises(CatfastError, match=message):
        catfast.fit(**{"data": pictures(), "out": tmp_path, "resume": True} | OPTIONS | change)
    assert (tmp_path / checkpoints.FILE_NAME).read_bytes() == before


def test_a_finished_run_with_other_settings_is_refused(unbroken):
    with pytest.raises(CatfastError, match="seed was 0 and is now 1"):
        catfast.fit(pictures(), out=unbroken, resume=True, seed=1, **OPTIONS)


def test_a_column_in_another_unit_is_refused(tmp_path):
    rows, labels = np.random.default_rng(0).normal(size=(80, 2)), np.arange(80) % 2
    catfast.fit((rows, labels), out=tmp_path, **OPTIONS)
    with pytest.raises(CatfastError, match="units, names or categories are not the same"):
        catfast.fit((rows * [1, 1024], labels), out=tmp_path, resume=True, **OPTIONS)


def test_a_damaged_checkpoint_is_named(steps, tmp_path):
    stop_at(steps, 3, tmp_path)
    path = tmp_path / checkpoints.FILE_NAME
    path.write_bytes(path.read_bytes()[:-4] + b"\1\2\3\4")
    with pytest.raises(CatfastError, match=r"checkpoint.safetensors is damaged.*--overwrite"):
        catfast.fit(pictures(), out=tmp_path, resume=True, **OPTIONS)


def test_divergence_keeps_the_last_good_state(unbroken, steps, tmp_path):
    steps.actions[STEPS + 14] = lambda step: step.parameters[0].data.fill_(np.nan)
    with pytest.raises(CatfastError, match=r"diverged by epoch 3.*smaller --lr"):
        catfast.fit(pictures(), out=tmp_path, **OPTIONS)
    assert 12 <= checkpoints.decode(tmp_path / checkpoints.FILE_NAME)[1]["cnn"].steps < 14
    catfast.fit(pictures(), out=tmp_path, resume=True, **OPTIONS)
    assert models_in(tmp_path) == models_in(unbroken)


def test_a_full_disk_leaves_the_earlier_checkpoint(steps, tmp_path, monkeypatch):
    stop_at(steps, 3, tmp_path)
    before = (tmp_path / checkpoints.FILE_NAME).read_bytes()

    monkeypatch.setattr(checkpoints, "_SHORTEST_INTERVAL", 3600)  # however slow the machine is

    def full(descriptor):
        raise OSError(28, os.strerror(28))

    steps.actions[10] = lambda _: monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(CatfastError, match="No space left"):
        catfast.fit(pictures(), out=tmp_path, resume=True, **OPTIONS)
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir()} == {checkpoints.FILE_NAME: before}


@pytest.mark.parametrize("version", range(1, checkpoints.FORMAT.version + 1))
def test_every_format_version_resumes(steps, tmp_path, version):
    stored = Path(__file__).parent / "checkpoints" / f"version{version}.safetensors"
    shutil.copy(stored, tmp_path / checkpoints.FILE_NAME)
    run = catfast.fit(pictures(), out=tmp_path, resume=True, **OPTIONS)
    assert steps.taken == STEPS - 9  # it was stopped nine steps into a tiny cnn
    assert run.metrics["models"]["lr"]["test"]["accuracy"] == 1
