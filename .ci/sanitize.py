"""Runs the kernel tests under sanitizers, and shows that they catch planted faults.

`address`: the CPU kernels and the emulated CUDA kernels, under AddressSanitizer and UBSan.
`thread`: the emulated CUDA kernels, under ThreadSanitizer.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pybind11

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from tests import emulator  # noqa: E402


@dataclass(frozen=True)
class Fault:
    name: str
    file: str
    right: str
    wrong: str
    test: str
    report: str


@dataclass(frozen=True)
class Sanitizer:
    flags: str
    runtime: str
    tests: str
    faults: tuple[Fault, ...]


# The tests of sizes, layouts and options. Long runs and compilers add no new accesses.
BOUNDS = "random or every_tail or every_size or _width or layouts or empty or one_launch or twice"
SANITIZERS = {
    "address": Sanitizer(
        "-O1 -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all",
        "libasan.so",
        f"not plain and not cuda and ({BOUNDS} or malformed"
        " or (pool or blocks) and matches and not float64-)",
        (
            Fault(
                "an off-by-one tail",
                "cuda/operand.cuh",
                "i % N < count(i / N)",
                "i % N <= count(i / N)",
                "test_every_tail_length[emulated-torch.float32]",
                "heap-buffer-overflow",
            ),
            Fault(
                "a misaligned vector load",
                "cuda/adam.cu",
                "= packed ?",
                "= true || packed ?",
                "test_every_size_and_offset_is_updated_exactly[emulated-torch.float32]",
                "misaligned address",
            ),
        ),
    ),
    "thread": Sanitizer(
        "-O1 -fsanitize=thread",
        "libtsan.so",
        "emulated and (threads or one_launch or odd_width"
        " or layouts and not test_bce and not test_adam)",
        (
            Fault(
                "a removed barrier",
                "cuda/reduce.cuh",
                "__syncthreads();",
                "",
                "test_more_tensors_than_one_launch_holds[emulated]",
                "data race",
            ),
        ),
    ),
}


def runtime(name: str) -> str:
    compiler = os.environ.get("CXX", "c++")
    return subprocess.check_output([compiler, f"-print-file-name={name}"], text=True).strip()


def main(name: str, folder: Path) -> None:
    sanitizer, sources = SANITIZERS[name], folder / "csrc"
    shutil.copytree(ROOT / "csrc", sources)

    def build_emulator() -> Path:
        return emulator.build(folder / "emulator", sanitizer.flags, f"-DCATFAST_SOURCES={sources}")

    environment = os.environ | {
        "CATFAST_TEST_EMULATOR": str(build_emulator()),
        # Python is not linked to the C++ library, which the runtime must find to pass exceptions.
        "LD_PRELOAD": f"{runtime(sanitizer.runtime)} {runtime('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0",
        "TSAN_OPTIONS": "halt_on_error=1 ignore_noninstrumented_modules=1",
    }
    if name == "address":
        os.environ["CATFAST_CUDA"] = "0"
        emulator.cmake_build(
            ROOT, folder / "cpu", sanitizer.flags, f"-Dpybind11_DIR={pybind11.get_cmake_dir()}"
        )
        environment["PYTHONPATH"] = str(folder / "cpu")
    else:
        environment["OMP_NUM_THREADS"] = "1"  # ThreadSanitizer cannot see OpenMP's orderings

    def pytest(selection: str) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-m", "pytest", "tests/kernels", "-qxs", "-k", selection]
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)

    done = pytest(sanitizer.tests)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    print(f"{name} sanitizer: {done.stdout.splitlines()[-1]}")

    for fault in sanitizer.faults:
        path = sources / fault.file
        text = path.read_text()
        if text.count(fault.right) != 1:
            sys.exit(f"{fault.file} no longer has one {fault.right!r} to plant {fault.name} in")
        path.write_text(text.replace(fault.right, fault.wrong))
    build_emulator()
    for fault in sanitizer.faults:
        done = pytest(fault.test)
        if done.returncode == 0 or fault.report not in done.stderr:
            sys.exit(
                f"{fault.name} was not reported as {fault.report}:\n{done.stdout}{done.stderr}"
            )
        print(f"{name} sanitizer: caught {fault.name}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
