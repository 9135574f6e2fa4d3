"""Checks the CPU kernels under qemu-user: on x86-64 without AVX, and built for aarch64."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
FLAGS = "-std=c++17 -O3 -static -fopenmp-simd -fno-math-errno -fno-trapping-math".split()  # noqa: SIM905
# By Dtype's order: float32, float64, bfloat16, float16.
TOLERANCES = [1e-6, 1e-14, 2**-7, 2**-10]

# The installed module must find out for itself that it has no AVX.
WITHOUT_AVX = """
import sys
sys.modules["numpy"] = None  # not needed, and its BLAS can be told to assume AVX
import torch, catfast, catfast.nn, catfast.optim
assert catfast.build_info()["cpu_isas"] == ["baseline"]

def train(loss, optimizer, middle):
    torch.manual_seed(0)
    images, target = torch.randn(9, 20, 4, 4), torch.rand(9)
    weight = torch.randn(1, 80, requires_grad=True)
    optimizer = optimizer([weight], 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        loss(middle(images).flatten(1), weight, target).backward()
        optimizer.step()
    return weight

nn = torch.nn
torch.testing.assert_close(
    train(
        lambda x, w, y: catfast.nn.functional.linear_bce(x, w, None, y),
        catfast.optim.Adam,
        catfast.nn.PoolNormReLU(20).requires_grad_(False),
    ),
    train(
        lambda x, w, y: nn.functional.binary_cross_entropy_with_logits(x @ w[0], y),
        torch.optim.Adam,
        nn.Sequential(nn.MaxPool2d(2), nn.BatchNorm2d(20), nn.ReLU()),
    ),
)
"""


def results(compiler: str, *runner: str) -> list[list[str]]:
    sources = [ROOT / "tests/processors/print_results.cpp", *ROOT.glob("csrc/cpu/*.cpp")]
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "print_results")
        options = [f"-I{ROOT / 'csrc'}", "-DCATFAST_TARGET=baseline", "-o", program]
        subprocess.run([compiler, *FLAGS, *options, *sources], check=True)
        printed = subprocess.check_output([*runner, program], text=True)
    return [line.split() for line in printed.splitlines()]


def main() -> None:
    # The test suite holds the native baseline kernels to float64 references.
    native, arm = results("c++"), results("aarch64-linux-gnu-g++", "qemu-aarch64")
    assert native
    for (name, dtype, *wanted), (_, _, *found) in zip(native, arm, strict=True):
        wanted, found = np.array(wanted, float), np.array(found, float)
        error = np.abs(found - wanted).max() / np.abs(wanted).max()
        if not error <= TOLERANCES[int(dtype)]:
            sys.exit(f"aarch64: {name} of dtype {dtype} is off by {error}")
    print(f"aarch64: {len(arm)} outputs agree with x86-64")
    subprocess.run(
        ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", WITHOUT_AVX], check=True
    )
    print("x86-64 without AVX: training agrees with torch")


if __name__ == "__main__":
    main()
