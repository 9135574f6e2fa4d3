"""Compiles the CUDA kernels for an H100, and reads what nvcc made of them.

It fails if a kernel that computes in float32 spills registers, or if one that streams data has no
16-byte loads and stores.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent / "csrc"
WIDE = r"(\.nc|\.wb)?\.(v4\.[a-z]32|v2\.[a-z]64)"
# Kernels with 16-byte packs, and whether they also write them.
STREAMING = {
    r"bce_kernel<\w+, \d": True,
    r"adam_kernel<": True,
    r"square_sum_kernel<": False,
    r"linear_bce_kernel<": True,
    r"(pool|normalise|unpool)_kernel<[\w:]+, [48]": True,
    r"grad_sums_kernel<[\w:]+, [48]": False,
}


def demangled(name: str) -> str:
    full = subprocess.check_output(["c++filt", name], text=True)
    return re.sub(r"catfast::|cuda::|\(anonymous namespace\)::|^void ", "", full).partition(">(")[0]


def compiled(source: Path) -> tuple[str, str]:
    """The PTX, and ptxas's report."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["nvcc", "-std=c++17", "-O3", "-arch=sm_90", "-cubin", "--keep", "-Xptxas=-v"]
        command += ["--Werror=all-warnings", f"-I{SOURCES}", "-DCATFAST_TARGET=cuda", str(source)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return Path(folder, source.stem + ".ptx").read_text(), done.stderr


def faults(ptx: str, report: str) -> Iterator[str]:
    spills = re.findall(r"Function properties for (\w+)\n.* (\d+) bytes spill stores", report)
    if not spills:
        yield "ptxas reported on no function"
    for name, spilled in spills:
        if int(spilled) and "double" not in demangled(name):
            yield f"{demangled(name)} spills {spilled} bytes"
    for name, body in re.findall(r"\.entry (\w+)(.*?)\n}", ptx, re.DOTALL):
        if re.search(r"\b(atom|red)\.", body):
            yield f"{demangled(name)} uses atomics"
        for pattern, writes in STREAMING.items():
            for access in ["ld", "st"][: 1 + writes] if re.match(pattern, demangled(name)) else []:
                if not re.search(rf"\b{access}(\.global)?{WIDE}", body):
                    yield f"{demangled(name)} has no 16-byte {access}"


def main() -> None:
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(compiled, sorted(SOURCES.glob("cuda/*.cu"))))
    kernels = [demangled(name) for ptx, _ in results for name in re.findall(r"\.entry (\w+)", ptx)]
    found = [fault for result in results for fault in faults(*result)]
    found += [
        f"no kernel matches {p}" for p in STREAMING if not any(re.match(p, k) for k in kernels)
    ]
    if found:
        sys.exit("\n".join(found))
    print(f"{len(kernels)} CUDA kernels: no float32 spills, no atomics, 16-byte loads and stores")


if __name__ == "__main__":
    main()
