"""When the CUDA kernels are used, and what the user hears when they are not."""

import subprocess
import sys

import pytest
import torch

import catfast
from catfast.ops import cuda, info

CODE, PTX = [(7, 5), (8, 0), (9, 0)], [(9, 0)]


@pytest.mark.parametrize(
    ("toolkit", "driver", "gpu", "remedy"),
    [
        ((13, 0), (13, 0), (9, 0), None),
        ((13, 2), (13, 0), (8, 9), None),  # machine code, on any driver of its major version
        ((12, 4), (13, 0), (12, 0), None),  # PTX
        ((13, 2), (13, 0), (12, 0), "needs 13.2; update the driver"),
        ((13, 0), (12, 8), (9, 0), "runs CUDA 12.8 but this build of catfast needs 13.0"),
        ((12, 4), (11, 8), (9, 0), "needs 12.0"),
        ((13, 0), (13, 0), (7, 0), "no code for a GPU of compute capability 7.0; reinstall"),
    ],
)
def test_driver_and_gpu_against_the_build(toolkit, driver, gpu, remedy):
    problem = cuda.mismatch(toolkit, driver, gpu, CODE, PTX)
    assert remedy in problem if remedy else problem is None


def test_the_diagnosis_says_whether_cuda_is_used():
    problem = cuda.cuda_problem()
    assert info.describe()["CUDA kernels"] == (f"not in use: {problem}" if problem else "in use")
    assert "\n" not in (problem or "")


def test_the_library_registers_beside_a_cuda_build_of_torch():
    if not (catfast.build_info()["cuda_archs"] and torch.version.cuda):
        pytest.skip("needs CUDA builds of catfast and torch")
    program = """
import torch
from catfast.ops import cuda

def operators_on(key):
    names = (name for name in torch._C._dispatch_get_all_op_names() if name.startswith("catfast::"))
    return {name for name in names if torch._C._dispatch_has_kernel_for_dispatch_key(name, key)}

assert not operators_on("CUDA")
assert cuda.library().catfast_register_kernels()
assert operators_on("CUDA") == operators_on("CPU") > {"catfast::adam_step"}
"""
    subprocess.run([sys.executable, "-c", program], check=True)
