"""Facts about this installation."""

import platform
from typing import Any

import torch

from catfast.ops.cuda import built_archs, cuda_problem, dotted, driver_version
from catfast.ops.native import native

__all__ = ["build_info", "cuda_problem", "describe", "kernels_in_use"]


def build_info() -> dict[str, Any]:
    """What the kernels were built with and for, and the instruction set in use."""
    return {
        "version": native.version,
        "compiler": native.compiler,
        "torch_headers": native.torch_headers,
        "cpu_isa": native.current_isa(),
        "cpu_isas": native.supported_isas(),
        "cuda_version": native.cuda_version or None,
        "cuda_archs": [dotted(arch) for arch in built_archs("real")],
        "cuda_ptx": [dotted(arch) for arch in built_archs("virtual")],
    }


def kernels_in_use(device: torch.device | str) -> str:
    device = torch.device(device)
    if device.type == "cpu":
        return f"fused C++ ({native.current_isa()})"
    return "fused CUDA" if device.type == "cuda" and cuda_problem() is None else "plain PyTorch"


def describe() -> dict[str, str]:
    """A diagnosis of the installation, as labelled lines."""
    build = build_info()
    lines = {
        "catfast": f"{build['version']}, built by {build['compiler']}",
        "Python": platform.python_version(),
        "torch": f"{torch.__version__} (built against {build['torch_headers']})",
        "instruction set": f"{build['cpu_isa']} (of {', '.join(build['cpu_isas'])})",
        "threads": str(torch.get_num_threads()),
        "CUDA build": f"none: {native.why_no_cuda}",
    }
    if build["cuda_version"]:
        driver = driver_version()
        lines["CUDA build"] = (
            f"nvcc {build['cuda_version']}; architectures {', '.join(build['cuda_archs'])}; "
            f"PTX {', '.join(build['cuda_ptx']) or 'none'}"
        )
        lines["driver"] = f"runs CUDA {dotted(driver)}" if any(driver) else "none"
    problem = cuda_problem()
    for index in range(0 if problem else torch.cuda.device_count()):
        capability = dotted(torch.cuda.get_device_capability(index))
        lines[f"cuda:{index}"] = f"{torch.cuda.get_device_name(index)} ({capability})"
    lines["CUDA kernels"] = f"not in use: {problem}" if problem else "in use"
    return lines
