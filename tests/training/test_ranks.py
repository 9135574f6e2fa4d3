"""torchrun with two ranks on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pyarrow.csv
import pytest
from safetensors.numpy import load_file

import catfast
from catfast.training import checkpoints
from catfast.training.observer import SilentObserver
from tests.training.test_resume import orders, pictures


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "data.npz"
    # The seven test pictures, like the batches of seven, do not divide evenly.
    np.savez(path, x=pictures()[0][:37], y=pictures()[1][:37])
    return path


def launch(*program):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return subprocess.Popen(
        [sys.executable, "-m", "torch.distributed.run", *launcher, *map(str, program)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def torchrun(data, out, *options):
    train = ["--data", data, "--out", out, "--device", "cpu", "--batch-size", 7, "--epochs", 100]
    return launch("-m", "catfast.train", *train, *options)


def finish(process):
    out, err = process.communicate()
    assert process.returncode == 0, err
    assert "deprecated" not in err
    return out, err


@pytest.fixture(scope="module")
def two_ranks(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    out, _ = finish(torchrun(data, folder))
    assert out.count("Device:") == 1
    return folder


def test_logistic_regression_matches_one_process(data, two_ranks, tmp_path):
    alone = catfast.fit(data, "lr", device="cpu", batch_size=7, epochs=100, out=tmp_path)
    found, wanted = (load_file(folder / "lr.safetensors") for folder in (two_ranks, tmp_path))
    for name in wanted:
        np.testing.assert_allclose(found[name], wanted[name], rtol=1e-4, atol=1e-5)
    metrics = json.loads((two_ranks / "metrics.json").read_text())
    assert metrics["run"]["options"]["ranks"] == 2
    for key in ("accuracy", "loss"):
        assert metrics["models"]["lr"]["test"][key] == pytest.approx(
            alone.metrics["models"]["lr"]["test"][key], rel=1e-3
        )
    assert (
        metrics["models"]["lr"]["test"]["confusion_matrix"]
        == alone.metrics["models"]["lr"]["test"]["confusion_matrix"]
    )


def test_the_mlp_matches_one_process(tmp_path):
    pyarrow.csv.write_csv(orders(), table := tmp_path / "orders.csv")
    finish(torchrun(table, tmp_path, "--label", "y", "--epochs", 1))
    alone = catfast.fit(
        table, label="y", device="cpu", batch_size=7, epochs=1, observer=SilentObserver()
    )
    found = catfast.load(tmp_path / "mlp.safetensors").predict_proba(table)
    np.testing.assert_allclose(found, alone.models["mlp"].predict_proba(table), atol=1e-3)


def test_folds_match_one_process(data, tmp_path):
    finish(torchrun(data, tmp_path, "--model", "lr", "--folds", 2, "--epochs", 5))
    alone = catfast.fit(data, "lr", device="cpu", batch_size=7, epochs=5, folds=2).metrics
    shared = json.loads((tmp_path / "metrics.json").read_text())
    found, wanted = (each["models"]["lr"]["cross_validation"] for each in (shared, alone))
    assert found["confusion_matrix"] == wanted["confusion_matrix"]
    assert found["loss"] == pytest.approx(wanted["loss"], rel=1e-2)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_thread_of_the_group_outlives_a_run(data):
    program = f"""
import catfast, gc, pathlib
gc.disable()
catfast.fit({str(data)!r}, "lr", epochs=1, device="cpu", distributed=True)
print([task.read_text() for task in pathlib.Path("/proc/self/task").glob("*/comm")])
"""
    out, _ = finish(launch("--no-python", sys.executable, "-c", program))
    assert out.count("[") == 2
    assert "gloo" not in out


@pytest.mark.usefixtures("cache")
def test_a_terminated_run_resumes_bit_for_bit_though_it_streams(data, two_ranks, tmp_path):
    process = torchrun(data, tmp_path)
    for line in process.stderr:
        if "cnn: epoch" in line:
            break
    process.send_signal(signal.SIGTERM)
    process.communicate()
    assert 0 < checkpoints.decode(tmp_path / checkpoints.FILE_NAME)[1]["cnn"].steps < 400
    _, err = finish(torchrun(data, tmp_path, "--resume", "--memory-budget", "1kB"))
    assert err.count("Pictures stream from disk") == 1
    assert err.count("Resuming the run") == 1
    for name in ("lr.safetensors", "cnn.safetensors"):
        assert (tmp_path / name).read_bytes() == (two_ranks / name).read_bytes()
