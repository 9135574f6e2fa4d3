"""Builds catfast with each given C++ compiler, reads what it vectorised, and runs the kernel tests.

    python .ci/check_compilers.py [--no-tests] g++-11 clang++

For AVX2 and AVX-512, it fails if a compiler reports a marked loop of csrc/cpu as left scalar, or
turns a formula on `Vectors` into scalar instructions. A file of kernels must have one or the other.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pybind11

ROOT = Path(__file__).resolve().parent.parent
KERNELS = ROOT / "csrc" / "cpu"
REGISTERS = {"avx2": "ymm", "avx512": "zmm"}
GCC_REMARKS = "-fopt-info-vec-optimized-missed"
CLANG_REMARKS = "-Rpass=loop-vectorize -Rpass-missed=loop-vectorize"
VECTORISED = "loop vectorized|vectorized loop"
LEFT_SCALAR = "couldn't vectorize loop|loop not vectorized"
# Those that are repeated for each instruction set.
TESTS = "baseline or avx2 or avx512"


@dataclass(frozen=True)
class Loop:
    file: str
    lines: range


def hot_loops() -> Iterator[Loop]:
    """From each mark to the end of the loop under it."""
    mark = r"^ *(?:CATFAST_HOT_LOOP|#pragma omp simd.*)\n( *)for .*(?:\n\1 .*)*"
    for path in sorted(KERNELS.iterdir()):
        text = path.read_text()
        for found in re.finditer(mark, text, re.M):
            first = text.count("\n", 0, found.start()) + 1
            yield Loop(path.name, range(first, first + found[0].count("\n") + 1))


def scalar_loops(remarks: str) -> Iterator[str]:
    def places(verdict: str) -> list[tuple[str, int]]:
        found = re.findall(rf"(\w+\.\w+):(\d+):\d+: \w+: +(?:{verdict})", remarks)
        return [(file, int(line)) for file, line in found]

    vectorised, scalar = places(VECTORISED), places(LEFT_SCALAR)
    for loop in hot_loops():
        good, bad = (
            sum(file == loop.file and line in loop.lines for file, line in found)
            for found in (vectorised, scalar)
        )
        if bad or not good:
            yield f"{loop.file}:{loop.lines[1]}: {good} copies are vectorised, and {bad} are not"


def functions_on_vectors(source: str) -> set[str]:
    functions = re.findall(r"^\w.*?(\w+)\((?![(n]).*\n((?: .*\n)+)}", source, re.M)
    return {name for name, body in functions if "::cover(" in body}


def scalar_code(objects: Path, register: str) -> Iterator[str]:
    """A few scalar products and comparisons set a function up; many are its work."""
    operation = r"\tv(?:mul|div|min|max|fn?m(?:add|sub)\d+|u?comi|cmp\w*?)([ps])[sd] "
    for source in sorted(KERNELS.glob("*.cpp")):
        listing = run("objdump", "-dC", "--no-show-raw-insn", objects / f"{source.name}.o")
        if not re.search(rf"\tv(mul|fmadd\d+)p[sd] .*%{register}", listing):
            yield f"{source.name} multiplies no {register} vectors"
        for function in functions_on_vectors(source.read_text()):
            copies = re.findall(rf"^\w+ <(.*::{function}[<(].*)>:\n((?:.+\n)+)", listing, re.M)
            if not copies:
                yield f"{function} cannot be checked, since it is inlined"
            for name, body in copies:
                kinds = Counter(re.findall(operation, body))
                if kinds["s"] > kinds["p"] / 4:
                    yield f"{name} has {kinds['s']} scalar operations to {kinds['p']} on vectors"


def run(*command: object, **variables: str) -> str:
    done = subprocess.run(
        list(map(str, command)),
        cwd=ROOT,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        sys.exit("\n".join(line for line in done.stdout.splitlines() if " missed: " not in line))
    return done.stdout


def check_vectors(compiler: str, folder: Path) -> None:
    version = run(compiler, "--version").splitlines()[0]
    run(
        *("cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release"),
        f"-DCMAKE_CXX_COMPILER={compiler}",
        f"-DKERNEL_FLAGS={CLANG_REMARKS if 'clang' in version else GCC_REMARKS}",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
        CATFAST_CUDA="0",
    )
    faults = []
    for target, register in REGISTERS.items():
        remarks = run("cmake", "--build", folder, "--target", target)
        objects = folder / "CMakeFiles" / f"{target}.dir" / "csrc" / "cpu"
        found = [*scalar_loops(remarks), *scalar_code(objects, register)]
        faults += [f"{version}, {target}: {fault}" for fault in found]
    if faults:
        sys.exit("\n".join(faults))
    print(f"{version}: {len(list(hot_loops()))} hot loops vectorised")


def run_tests(folder: Path) -> None:
    run("cmake", "--build", folder)
    path = os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])
    tested = run(
        sys.executable, "-m", "pytest", "-q", "tests/kernels", "-k", TESTS, PYTHONPATH=path
    )
    print(tested.splitlines()[-1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compilers", nargs="+")
    parser.add_argument("--no-tests", action="store_true", help="for a build tested elsewhere")
    options = parser.parse_args()
    for name in options.compilers:
        with tempfile.TemporaryDirectory() as scratch:
            check_vectors(name, Path(scratch))
            if not options.no_tests:
                run_tests(Path(scratch))
