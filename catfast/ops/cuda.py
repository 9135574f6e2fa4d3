"""Decides whether the CUDA kernels can run here, and loads them when they are first needed."""

import ctypes
import functools
import threading
import warnings
from pathlib import Path

import torch

from catfast.ops.native import native

Version = tuple[int, int]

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


def mismatch(
    toolkit: Version, driver: Version, gpu: Version, code: list[Version], ptx: list[Version]
) -> str | None:
    """Why a build with this machine code and PTX cannot run on this driver and GPU."""
    has_code = any(arch[0] == gpu[0] and arch <= gpu for arch in code)
    if not has_code and not any(arch <= gpu for arch in ptx):
        return (
            f"catfast has no code for a GPU of compute capability {dotted(gpu)}; reinstall it on "
            "this machine, or hide that GPU with CUDA_VISIBLE_DEVICES"
        )
    # Machine code runs on any driver of its major version; PTX needs one as new as the toolkit.
    needed = (toolkit[0], 0) if has_code else toolkit
    if driver < needed:
        return (
            f"the driver runs CUDA {dotted(driver)} but this build of catfast needs "
            f"{dotted(needed)}; update the driver, or reinstall catfast on this machine"
        )
    return None


@functools.cache
def cuda_problem() -> str | None:
    """Why the CUDA kernels cannot be used, in one line; None if they can."""
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is built without CUDA; install a CUDA build of torch"
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        available = torch.cuda.is_available()
    if not available:
        said = " ".join(" ".join(str(each.message).split()) for each in complaints)
        return f"torch cannot use a GPU: {said}" if said else "no NVIDIA GPU or driver was found"
    if not native.cuda_archs:
        return f"catfast was built without its CUDA kernels: {native.why_no_cuda}"
    major, minor = map(int, native.cuda_version.split(".")[:2])
    code, ptx = built_archs("real"), built_archs("virtual")
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_capability(index)
        if problem := mismatch((major, minor), driver_version(), gpu, code, ptx):
            return problem
    return None


@functools.cache
def load_cuda_kernels() -> bool:
    """Registers the CUDA kernels if they can run here, and says whether they are registered."""
    with _registering:
        return cuda_problem() is None and library().catfast_register_kernels()
