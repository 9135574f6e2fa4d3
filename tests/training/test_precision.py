"""torch's settings for float32 on a GPU. They can be set and read without one."""

import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch

import catfast
from catfast.training.hardware import training_on
from tests.data.samples import pictures


def test_training_keeps_the_users_precision_and_restores_the_rest(monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(torch.cuda, "device", mock.MagicMock())
    monkeypatch.setattr(cudnn, "benchmark", True)
    with torch.backends.flags(fp32_precision="ieee"):
        chosen = cudnn.conv.fp32_precision
        with training_on(torch.device("cuda"), seed=0):
            assert (cudnn.deterministic, cudnn.benchmark) == (True, False)
            assert (cudnn.fp32_precision, cudnn.conv.fp32_precision) == ("ieee", chosen)
    assert (cudnn.deterministic, cudnn.benchmark) == (False, True)


@pytest.mark.parametrize(
    "choice",
    ["", "cudnn.allow_tf32 = cuda.matmul.allow_tf32 = True", "backends.fp32_precision = 'tf32'"],
)
def test_prediction_on_a_gpu_turns_tf32_off_for_its_own_time(choice):
    # In a process of its own, since torch cannot return these settings to their defaults.
    program = f"""
import torch
from torch import backends
from torch.backends import cuda, cudnn
from catfast.models.prediction import _predicting

def precisions():
    return [level.fp32_precision for level in (cudnn.conv, cuda.matmul)]

def as_set_and_as_inherited():
    with backends.flags(fp32_precision="ieee"):
        inherited = precisions()
    return precisions(), inherited

{choice}
before = as_set_and_as_inherited()
with _predicting(torch.nn.Identity(), torch.device("cuda")):
    assert precisions() == ["ieee", "ieee"]
assert as_set_and_as_inherited() == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["ieee", "tf32"])
def test_a_gpu_trains_at_any_precision_and_gives_the_cpus_probabilities(tmp_path, precision):
    x, y = pictures(200, side=64)
    with torch.backends.flags(fp32_precision=precision):
        run = catfast.fit((x, y), "cnn", epochs=2, device="cuda", out=tmp_path)
        on_gpu, on_cpu = (
            catfast.load(tmp_path / "cnn.safetensors", device).predict_proba(x)
            for device in ("cuda", "cpu")
        )
    assert run.metrics["device"] == "cuda:0"
    np.testing.assert_allclose(on_gpu, on_cpu, rtol=0, atol=1e-4)
