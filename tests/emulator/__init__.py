"""Builds the emulator, which runs the real CUDA kernels and launchers on the host."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
# pip puts cmake and ninja beside the interpreter, which need not be on the PATH.
TOOL_PATH = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])


def can_build():
    return sys.platform == "linux" and all(
        shutil.which(tool, path=TOOL_PATH) for tool in ("cmake", "ninja")
    )


def cmake_build(source, folder, flags, *definitions):
    """Builds in `folder`, doing only what has changed."""
    configure = ["-S", source, "-B", folder, "-G", "Ninja", f"-DCMAKE_CXX_FLAGS={flags}"]
    configure += [f"-DPython_EXECUTABLE={sys.executable}", "-UCMAKE_MAKE_PROGRAM", *definitions]
    for arguments in (configure, ["--build", folder]):
        done = subprocess.run(
            ["cmake", *map(str, arguments)],
            env=os.environ | {"PATH": TOOL_PATH},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"the build failed:\n{done.stdout}{done.stderr}")


def build(folder, flags="-O1", *definitions):
    cmake_build(HERE, folder, flags, *definitions)
    return Path(folder) / "libcatfast_emulator.so"
