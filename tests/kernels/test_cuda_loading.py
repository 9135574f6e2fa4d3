"""When the CUDA kernels are used, and what the user hears when they are not."""

import re
import subprocess
import sys

import pytest
import torch

import catfast
from catfast.inference.devices import choose_device
from catfast.ops import cuda, info

CODE, PTX = [(7, 5), (8, 0), (9, 0)], [(9, 0)]


@pytest.mark.parametrize(
    ("toolkit", "driver", "gpu", "remedy"),
    [
        ((13, 0), (13, 0), (9, 0), None),
        ((13, 2), (13, 0), (8, 9), None),  # machine code, on any driver of its major version
        ((12, 4), (13, 0), (12, 0), None),  # PTX
        ((13, 2), (13, 0), (12, 0), "needs 13.2; update the driver, or .* this machine$"),
        ((13, 0), (12, 8), (9, 0), "runs CUDA 12.8 but this build .* needs 13.0.*cuda-nvcc=12"),
        ((12, 4), (11, 8), (9, 0), "needs 12.0; update the driver$"),
        ((13, 0), (13, 0), (7, 0), "no code for .* capability 7.0; reinstall.*cuda-nvcc=12"),
        ((12, 9), (13, 0), (6, 1), "capability 6.1; it needs 7.0, so hide"),
    ],
)
def test_driver_and_gpu_against_the_build(toolkit, driver, gpu, remedy):
    problem = cuda.mismatch(toolkit, driver, gpu, CODE, PTX)
    assert re.search(remedy, problem) if remedy else problem is None


@pytest.fixture
def pretend_gpus(monkeypatch):
    """Makes torch report GPUs of these compute capabilities, and its own code for 7.5 to 9.0."""

    def pretend(*capabilities, archs="sm_75 sm_80 sm_90a"):
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_arch_list", archs.split)

    monkeypatch.delenv("CATFAST_REQUIRE_CUDA", raising=False)
    for cached in ("_why_torch_sees_no_gpu", "cuda_problem"):
        monkeypatch.setattr(cuda, cached, getattr(cuda, cached).__wrapped__)
    return pretend


@pytest.mark.parametrize("wanted", ["auto", "cuda"])
@pytest.mark.parametrize(("gpu", "remedy"), [((7, 0), "an older CUDA"), ((12, 0), "a newer CUDA")])
def test_a_gpu_that_torch_has_no_code_for_is_not_chosen(pretend_gpus, wanted, gpu, remedy):
    pretend_gpus(gpu)
    said = []
    assert choose_device(wanted, said.append) == torch.device("cpu")
    assert f"no code for GPU 0, of compute capability {cuda.dotted(gpu)}" in cuda.cuda_problem()
    assert said == [f"Using the CPU, because CUDA cannot be used: {cuda.cuda_problem()}."]
    assert remedy in said[0]


def test_each_gpu_is_judged_by_torchs_machine_code_and_ptx(pretend_gpus):
    pretend_gpus((6, 1), (8, 9), (12, 0), archs="sm_75 sm_80 compute_90")
    assert [cuda.torch_problem(index) is None for index in range(3)] == [False, True, True]
    assert cuda.torch_problem(3) == "there is no GPU 3; the last is cuda:2"
    assert "compute capability 6.1" not in (cuda.cuda_problem() or "")


def test_the_diagnosis_says_whether_cuda_is_used():
    problem = cuda.cuda_problem()
    assert info.describe()["CUDA kernels"] == (f"not in use: {problem}" if problem else "in use")
    assert "\n" not in (problem or "")


def test_the_library_registers_beside_a_cuda_build_of_torch():
    if not (catfast.build_info()["cuda_archs"] and torch.version.cuda):
        pytest.skip("needs CUDA builds of catfast and torch")
    program = """
import torch
from catfast.inference.devices import choose_device
from catfast.ops import cuda

def operators_on(key):
    names = (name for name in torch._C._dispatch_get_all_op_names() if name.startswith("catfast::"))
    return {name for name in names if torch._C._dispatch_has_kernel_for_dispatch_key(name, key)}

assert not operators_on("CUDA")
assert cuda.library().catfast_register_kernels()
names = "conv_blocks_forward conv_blocks_backward conv_pool_forward conv_pool_backward"
cpu_only = {f"catfast::{name}" for name in [*names.split(), "many_labels_pass", "sort_rows"]}
assert operators_on("CUDA") == operators_on("CPU") - cpu_only > {"catfast::adam_step"}
"""
    subprocess.run([sys.executable, "-c", program], check=True)
