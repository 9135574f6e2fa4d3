"""Finds torch, nvcc and the GPU for the build. CMake runs this file and reads its JSON."""

import ctypes
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

Version = tuple[int, int]

OLDEST_TORCH = (2, 10)
OLDEST_CUDA = (12, 0)
# Code for X.0 also runs on X.6 and X.9, so one entry serves a whole generation.
DEFAULT_ARCHS = ("75", "80", "90", "100", "120")
ARCH_NAMES = {
    "Volta": "7.0",
    "Turing": "7.5",
    "Ampere": "8.0 8.6",
    "Ada": "8.9",
    "Hopper": "9.0",
    "Blackwell": "10.0 12.0",
}


@dataclass(frozen=True)
class Driver:
    cuda: Version
    archs: tuple[str, ...]

    def newest_toolkit(self) -> int:
        """The major version of the newest CUDA whose code runs here. CUDA 13 dropped Volta."""
        only_volta = 70 <= max(map(int, self.archs), default=0) < 75
        return min(self.cuda[0], 12) if only_volta else self.cuda[0]


def add_unactivated_venv_to_path() -> None:
    """With nothing activated, uv installs into the nearest .venv, from the user's folder up.

    On the PATH, it is found by package_folders() in this process and later under CMake.
    """
    # The build runs in the source folder, but inherits the shell's PWD.
    start = Path(os.environ.get("PWD") or Path.cwd())
    for folder in (start, *start.parents, Path.cwd()):
        if os.path.isfile(folder / ".venv" / "pyvenv.cfg"):
            os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(folder / ".venv/bin")])
            return


def package_folders() -> list[Path]:
    """Where packages may be: first the environment being installed into, then the build's own.

    pip's isolated build hides that environment from sys.path but not from sysconfig. uv builds in
    an environment of its own, and leaves the active one in PATH; that may also be the interpreter's
    own, as with conda or `--system`.
    """
    folders = [Path(sysconfig.get_path("platlib"))]
    folders += [Path(entry) for entry in sys.path if entry]
    for entry in os.get_exec_path():
        prefix = Path(entry).parent
        if (prefix / "pyvenv.cfg").is_file():
            folders += prefix.glob("lib/python*/site-packages")
    folders.append(Path(sysconfig.get_path("platlib", f"{os.name}_user")))
    folders.append(Path(sysconfig.get_path("platlib", vars={"platbase": sys.base_exec_prefix})))
    return folders


def torch_version(folder: Path) -> str:
    found = re.search(r"__version__ = '(.+)'", (folder / "version.py").read_text())
    return found[1] if found else "0.0"


def major_minor(text: str) -> Version:
    major, minor = re.findall(r"\d+", text)[:2]
    return int(major), int(minor)


def find_torch() -> Path | None:
    for folder in package_folders():
        torch = folder / "torch"
        if (torch / "version.py").is_file() and major_minor(torch_version(torch)) >= OLDEST_TORCH:
            return torch
    return None


def find_driver() -> Driver | None:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    value = ctypes.c_int()

    def ask(function: str, *arguments: int) -> int:
        failed = getattr(cuda, function)(ctypes.byref(value), *arguments)
        return 0 if failed else value.value

    version = ask("cuDriverGetVersion")
    count = 0 if cuda.cuInit(0) else ask("cuDeviceGetCount")
    major, minor = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*
    archs = {
        10 * ask("cuDeviceGetAttribute", major, gpu) + ask("cuDeviceGetAttribute", minor, gpu)
        for gpu in (ask("cuDeviceGet", index) for index in range(count))
    }
    if not version:
        return None
    return Driver((version // 1000, version % 1000 // 10), tuple(map(str, sorted(archs))))


def ask_nvcc(nvcc: str, option: str) -> str:
    return subprocess.run([nvcc, option], capture_output=True, text=True).stdout


def find_nvcc(driver: Driver | None) -> str | None:
    """The first nvcc that is new enough, and whose code the driver and the GPU can run."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    candidates = [os.environ.get("CUDACXX"), f"{home}/bin/nvcc", "nvcc"]
    if driver or cuda_choice() == "1":
        for folder in package_folders():
            candidates += map(str, folder.glob("nvidia/cu*/bin/nvcc"))
    for nvcc in filter(None, (shutil.which(name) for name in candidates if name)):
        release = re.search(r"release (\d+\.\d+)", ask_nvcc(nvcc, "--version"))
        version = major_minor(release[1]) if release else (0, 0)
        if version >= OLDEST_CUDA and (driver is None or version[0] <= driver.newest_toolkit()):
            return nvcc
    return None


def cuda_choice() -> str:
    choice = os.environ.get("CATFAST_CUDA", "")
    if choice not in ("", "0", "1"):
        raise SystemExit(f"CATFAST_CUDA must be 0 or 1, got {choice!r}")
    return choice


def nvcc_requirements(driver: Driver | None) -> list[str]:
    """NVIDIA's compiler packages, when CUDA is wanted and the system has no compiler for it."""
    wanted = cuda_choice() == "1" or (cuda_choice() == "" and driver is not None)
    if not wanted or sys.platform != "linux" or find_nvcc(driver):
        return []
    # NVIDIA's CUDA 12 packages hold no nvcc. Code from 13.0 runs on every later driver.
    return [] if driver and driver.newest_toolkit() < 13 else ["cuda-toolkit[nvcc,cccl]==13.0.*"]


def choose_archs(known: list[str], driver: Driver | None, asked: str) -> list[str]:
    """CMake's names: "90-real" for machine code, "90-virtual" for PTX."""
    if asked not in ("", "native"):
        for name, numbers in ARCH_NAMES.items():
            asked = asked.replace(name, numbers)
        archs = []
        for entry in asked.replace(";", " ").split():
            found = re.fullmatch(r"(\d+)\.(\d)[af]?(\+PTX)?", entry)
            if not found or found[1] + found[2] not in known:
                raise SystemExit(
                    f"TORCH_CUDA_ARCH_LIST holds {entry!r}, but nvcc builds for: "
                    + " ".join(f"{arch[:-1]}.{arch[-1]}" for arch in known)
                )
            kinds = ["real", "virtual"] if found[3] else ["real"]
            archs += [f"{found[1]}{found[2]}-{kind}" for kind in kinds]
        return list(dict.fromkeys(archs))
    # __grid_constant__ arguments need compute capability 7.0.
    present = [arch for arch in (driver.archs if driver else ()) if int(arch) >= 70]
    if not present or not set(present) <= set(known):
        present = [arch for arch in DEFAULT_ARCHS if arch in known]
    return [f"{arch}-real" for arch in present] + [f"{present[-1]}-virtual"]


def why_no_nvcc(driver: Driver | None) -> str:
    if driver is None or driver.newest_toolkit() >= 13:
        return "there was no nvcc; reinstall where the GPU is, or with CATFAST_CUDA=1"
    if driver.cuda < OLDEST_CUDA:
        return "the driver runs only CUDA {}.{}; update it and reinstall".format(*driver.cuda)
    return (
        f"this {'driver' if driver.cuda < (13, 0) else 'GPU'} needs the nvcc of CUDA 12; run "
        "`conda create -p DIR -c conda-forge cuda-nvcc=12` and reinstall with CUDA_HOME=DIR"
    )


def cuda_plan() -> dict[str, str]:
    def without(reason: str) -> dict[str, str]:
        return {"NVCC": "", "CUDA_ARCHS": "", "WHY_NO_CUDA": reason}

    if cuda_choice() == "0":
        return without("CATFAST_CUDA=0 was set; reinstall without it")
    driver = find_driver()
    nvcc = find_nvcc(driver) if sys.platform == "linux" else None
    if nvcc:
        known = re.findall(r"sm_(\d+)\b", ask_nvcc(nvcc, "--list-gpu-code"))
        archs = choose_archs(known, driver, os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
        return {"NVCC": nvcc, "CUDA_ARCHS": ";".join(archs), "WHY_NO_CUDA": ""}
    reason = why_no_nvcc(driver)
    if cuda_choice() == "1":
        raise SystemExit(f"CATFAST_CUDA=1 is set, but {reason}")
    return without(reason)


def main() -> None:
    torch = find_torch()
    if torch is None:
        raise SystemExit("catfast builds against torch {}.{} or later".format(*OLDEST_TORCH))
    facts = {"TORCH_DIR": str(torch), "TORCH_VERSION": torch_version(torch)}
    print(json.dumps(facts | cuda_plan()))


if __name__ == "__main__":
    main()
