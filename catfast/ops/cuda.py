"""Decides whether the CUDA kernels can run here, and loads them when they are first needed."""

import ctypes
import functools
import re
import threading
import warnings
from pathlib import Path

import torch

from catfast.ops.native import native

Version = tuple[int, int]

OLDEST_GPU = (7, 0)

_registering = threading.Lock()


def built_archs(kind: str) -> list[Version]:
    """The compute capabilities with machine code ("real") or PTX ("virtual") in this build."""
    entries = (entry.partition("-") for entry in native.cuda_archs.split(";"))
    return [divmod(int(number), 10) for number, _, built in entries if built == kind]


def dotted(version: Version) -> str:
    return "{}.{}".format(*version)


@functools.cache
def library() -> ctypes.CDLL:
    path = Path(native.__file__).with_name("catfast_native.libs") / "libcatfast_cuda.so"
    loaded = ctypes.CDLL(str(path))
    loaded.catfast_register_kernels.restype = ctypes.c_bool
    return loaded


def driver_version() -> Version:
    """The newest CUDA that the driver runs; (0, 0) without a driver."""
    major, rest = divmod(library().catfast_driver_version(), 1000)
    return major, rest // 10


def runs_on(gpu: Version, code: list[Version], ptx: list[Version]) -> bool:
    """Machine code suits the later GPUs of its major version, and PTX all later ones."""
    return any(arch <= gpu for arch in [*ptx, *(arch for arch in code if arch[0] == gpu[0])])


def mismatch(
    toolkit: Version, driver: Version, gpu: Version, code: list[Version], ptx: list[Version]
) -> str | None:
    """Why a build with this machine code and PTX cannot run on this driver and GPU."""
    # On these, a plain reinstall finds no compiler that would do: PyPI has only CUDA 13's.
    needs_cuda_12 = gpu < (7, 5) or driver < (13, 0)
    reinstall = "reinstall catfast on this machine" + (
        " with CUDA_HOME=DIR after `conda create -p DIR -c conda-forge cuda-nvcc=12`"
        if needs_cuda_12
        else ""
    )
    if not runs_on(gpu, code, ptx):
        remedy = f"{reinstall}, or" if gpu >= OLDEST_GPU else f"it needs {dotted(OLDEST_GPU)}, so"
        return (
            f"catfast has no code for a GPU of compute capability {dotted(gpu)}; {remedy} hide "
            "that GPU with CUDA_VISIBLE_DEVICES"
        )
    # Machine code runs on any driver of its major version; PTX needs one as new as the toolkit.
    needed = (toolkit[0], 0) if runs_on(gpu, code, []) else toolkit
    if driver < needed:
        return (
            f"the driver runs CUDA {dotted(driver)} but this build of catfast needs "
            f"{dotted(needed)}; update the driver{f', or {reinstall}' if driver >= (12, 0) else ''}"
        )
    return None


def torch_archs(kind: str) -> list[Version]:
    """The compute capabilities with machine code ("sm") or PTX ("compute") in torch."""
    numbers = re.findall(rf"{kind}_(\d+)", " ".join(torch.cuda.get_arch_list()))
    return [divmod(int(number), 10) for number in numbers]


@functools.cache
def _why_torch_sees_no_gpu() -> str | None:
    """Cached, because torch gives its reason only once, as a warning."""
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return None
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is built without CUDA; install a CUDA build of torch"
    said = " ".join(" ".join(str(each.message).split()) for each in complaints)
    return f"torch cannot use a GPU: {said}" if said else "no NVIDIA GPU or driver was found"


def torch_problem(index: int) -> str | None:
    """Why torch itself cannot compute on this GPU, in one line; None if it can."""
    if problem := _why_torch_sees_no_gpu():
        return problem
    if index >= (count := torch.cuda.device_count()):
        return f"there is no GPU {index}; the last is cuda:{count - 1}"
    gpu = torch.cuda.get_device_capability(index)
    code, ptx = torch_archs("sm"), torch_archs("compute")
    # A ROCm build lists neither kind.
    if not (code or ptx) or runs_on(gpu, code, ptx):
        return None
    return (
        f"torch {torch.__version__} has no code for GPU {index}, of compute capability "
        f"{dotted(gpu)}; install a build of torch for "
        f"{'an older' if gpu < max(code + ptx) else 'a newer'} CUDA"
    )


@functools.cache
def cuda_problem() -> str | None:
    """Why the CUDA kernels cannot be used, in one line; None if they can."""
    count = 0 if _why_torch_sees_no_gpu() else torch.cuda.device_count()
    usable = [index for index in range(count) if torch_problem(index) is None]
    if not usable:
        return torch_problem(0)
    if torch.version.cuda is None:
        return f"torch {torch.__version__} drives GPUs without CUDA, and catfast has only CUDA code"
    if not native.cuda_archs:
        return f"catfast was built without its CUDA kernels: {native.why_no_cuda}"
    major, minor = map(int, native.cuda_version.split(".")[:2])
    code, ptx = built_archs("real"), built_archs("virtual")
    for index in usable:
        gpu = torch.cuda.get_device_capability(index)
        if problem := mismatch((major, minor), driver_version(), gpu, code, ptx):
            return problem
    return None


@functools.cache
def load_cuda_kernels() -> bool:
    """Registers the CUDA kernels if they can run here, and says whether they are registered."""
    with _registering:
        return cuda_problem() is None and library().catfast_register_kernels()
