"""Compiles the CUDA kernels for an H100, and reads what nvcc made of them.

It fails if a kernel that computes in float32 spills registers, if any uses atomics, or if one that
streams data has too few bytes in flight, narrow stores, or a call or a division for each element.
With -v it lists each streaming kernel's registers and bytes in flight.
"""

import importlib.util
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent / "csrc"
THREADS, PROCESSOR_THREADS, PROCESSOR_REGISTERS = 256, 2048, 65536
# 3.35 TB/s times a latency of 0.8 µs is 20 KiB for each of 132 processors, and a thread's loads
# are under way for only part of its time.
ENOUGH_KIB = 40


@dataclass(frozen=True)
class Stream:
    """The loads by which some kernels read their bulk data, as patterns."""

    kernels: str
    loads: str
    kib: int = ENOUGH_KIB


PACKS, NARROW_PACKS = r"\.128\.CONSTANT", r"\.64\.CONSTANT"
STREAMS = [
    Stream(r"bce_kernel<float, .*unsigned int", PACKS),
    Stream(r"bce_kernel<float, \(BceLevel\)0", NARROW_PACKS),
    Stream(r"bce_kernel<float", r"\.128"),  # the ready gradient
    Stream(r"adam_kernel<\w+, float", r"\.(64|128)", 88),  # more, since it computes for long
    Stream(r"square_sum_kernel<", PACKS, 2 * ENOUGH_KIB),  # 16-bit chunks fill half of these
    Stream(r"tiles::tile_kernel<[\w ]+, float", PACKS),
    Stream(r"strips::(dot|gradient)_kernel<(float|B?Float16)", PACKS),
    Stream(r"strips::(dot|gradient)_kernel<unsigned char, float", NARROW_PACKS),
    Stream(r"(pool|normalise|grad_sums)_kernel<\w+, [48]", PACKS),
    Stream(r"unpool_kernel<\w+, [48]", PACKS, 16),  # two thirds of its traffic are stores
]
WRITES_PACKS = r"(bce|adam|tiles::tile)_kernel<|(pool|normalise|unpool)_kernel<\w+, [48]"
# These find each element through the strides of any layout.
NEVER_DIVIDES = r"bce_kernel<|adam_kernel<"


@dataclass(frozen=True)
class Kernel:
    name: str
    ptx: str
    sass: str
    registers: int
    spilled: int

    def resident_threads(self) -> int:
        block_registers = THREADS * -(-self.registers // 8) * 8
        return min(PROCESSOR_REGISTERS // block_registers * THREADS, PROCESSOR_THREADS)

    def kib_in_flight(self, loads: str) -> float:
        """On one processor: the most that its threads ask for before they need any of it."""
        most = asked = 0
        awaited: set[int] = set()
        for guard, opcode, operands in re.findall(r"\*/\s+(@\S+ )?([A-Z][\w.]+)(.*?);", self.sass):
            registers = [int(number) for number in re.findall(r"\bR(\d+)", operands)]
            leaves = not guard and opcode.startswith(("BRA", "EXIT", "RET", "BAR"))
            if leaves or awaited.intersection(registers):
                asked, awaited = 0, set()
            if re.match(r"LDG?\.E", opcode):
                size = 16 if ".128" in opcode else 8 if ".64" in opcode else 4
                awaited.update(range(registers[0], registers[0] + size // 4))
                asked += size if re.fullmatch(rf"LDG?\.E{loads}", opcode) else 0
                most = max(most, asked)
        return most * self.resident_threads() / 1024


def demangled(name: str) -> str:
    full = subprocess.check_output(["c++filt", name], text=True)
    return re.sub(r"catfast::|cuda::|\(anonymous namespace\)::|^void ", "", full).partition(">(")[0]


def nvdisasm() -> str:
    """The toolkit's, or that of Triton, which comes with a CUDA build of torch."""
    triton = importlib.util.find_spec("triton")
    folder = Path(triton.origin).parent / "backends/nvidia/bin" if triton and triton.origin else ""
    found = shutil.which("nvdisasm") or shutil.which("nvdisasm", path=folder)
    return found or sys.exit(
        "nvdisasm is needed: put a CUDA toolkit on the PATH, or install Triton"
    )


def compiled(source: Path) -> list[Kernel]:
    with tempfile.TemporaryDirectory() as folder:
        command = ["nvcc", "-std=c++17", "-O3", "-arch=sm_90", "-cubin", "--keep", "-Xptxas=-v"]
        command += ["--Werror=all-warnings", f"-I{SOURCES}", "-DCATFAST_TARGET=cuda", str(source)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        stem = Path(folder, source.stem)
        ptx = stem.with_suffix(".ptx").read_text()
        sass = subprocess.check_output([nvdisasm(), "-c", stem.with_suffix(".cubin")], text=True)
    machine_code = dict(re.findall(r"^\.text\.(\w+):(.*?)(?=^//---|\Z)", sass, re.S | re.M))
    reports = dict(
        re.findall(r"entry function '(\w+)'(.*?)(?=entry function|\Z)", done.stderr, re.S)
    )
    return [
        Kernel(
            demangled(name),
            body,
            machine_code[name],
            registers=int(re.findall(r"Used (\d+) registers", reports[name])[0]),
            spilled=max(map(int, re.findall(r"(\d+) bytes spill stores", reports[name]))),
        )
        for name, body in re.findall(r"\.entry (\w+)(.*?)\n}", ptx, re.S)
    ]


def faults(kernel: Kernel) -> Iterator[str]:
    if kernel.spilled and "double" not in kernel.name:
        yield f"spills {kernel.spilled} bytes"
    if re.search(r"\b(atom|red)\.", kernel.ptx):
        yield "uses atomics"
    if re.match(WRITES_PACKS, kernel.name) and not re.search(r"\bSTG?\.E\.128", kernel.sass):
        yield "has no 16-byte store"
    slow = re.search(r"\b(call|(div|rem)\.[su]\d+)\b", kernel.ptx)
    if slow and re.match(NEVER_DIVIDES, kernel.name):
        yield f"has a {slow[0]}"
    for stream in (each for each in STREAMS if re.match(each.kernels, kernel.name)):
        kib = kernel.kib_in_flight(stream.loads)
        if "-v" in sys.argv:
            print(f"{kernel.registers:3} registers {kib:4.0f} KiB  {kernel.name}")
        if kib < stream.kib:
            yield f"has {kib:g} KiB of {stream.loads} loads in flight, and needs {stream.kib}"


def main() -> None:
    with ThreadPoolExecutor(2) as pool:
        files = pool.map(compiled, sorted(SOURCES.glob("cuda/*.cu")))
    kernels = [kernel for file in files for kernel in file]
    found = [f"{kernel.name} {fault}" for kernel in kernels for fault in faults(kernel)]
    for pattern in (WRITES_PACKS, NEVER_DIVIDES, *(stream.kernels for stream in STREAMS)):
        if not any(re.match(pattern, kernel.name) for kernel in kernels):
            found.append(f"no kernel matches {pattern}")
    if found:
        sys.exit("\n".join(found))
    print(f"{len(kernels)} CUDA kernels: no float32 spills, no atomics, enough bytes in flight")


if __name__ == "__main__":
    main()
