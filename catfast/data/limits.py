"""The largest inputs that catfast accepts. docs/data.md states them."""

import functools
import math
import os
import resource
from contextlib import suppress
from pathlib import Path

from catfast.errors import CatfastError

MAX_PHOTO_PIXELS = 80_000_000
MAX_IMAGE_SIDE = 1024
"""Of the pictures that a model sees. Photos are reduced to the model's size as they are read."""
MAX_COLUMNS = 20_000
MAX_CELL_CHARACTERS = 20_000_000
MAX_FEATURES = 50_000
"""Of the columns that are coded densely."""


@functools.cache
def total_memory() -> float:
    """The computer's, or what is left of a limit on the process or its control group."""
    if not hasattr(os, "sysconf"):
        return math.inf
    page, pages = os.sysconf("SC_PAGE_SIZE"), [0] * 7
    with suppress(OSError):
        pages = list(map(int, Path("/proc/self/statm").read_text().split()))
    mapped, resident, of_files, _, _, data, _ = pages
    limits = [(limit, resident - of_files) for limit in _group_limits()]
    for kind, used in ((resource.RLIMIT_AS, mapped), (resource.RLIMIT_DATA, data)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append((limit, used))
    left = (max(0, limit - page * used) for limit, used in limits)
    return min([page * os.sysconf("SC_PHYS_PAGES"), *left])


def _group_limits(root: Path = Path("/")) -> list[int]:
    """Those of this process's control groups and of the groups above them, in both versions."""
    limits = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            name = "memory.limit_in_bytes" if controller else "memory.max"
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):  # No such file, or "max".
                    file = root / "sys/fs/cgroup" / controller / folder / name
                    limits.append(int(file.read_text()))
    return limits


def require_memory(size: int, what: str, remedy: str) -> None:
    """Refuse data that would fill half the memory: splitting it makes a second copy."""
    memory = total_memory()
    if 2 * size > memory:
        raise CatfastError(
            f"{what} would take {size / 1e9:,.1f} GB, more than half of this computer's "
            f"{memory / 1e9:,.1f} GB of memory. {remedy}"
        )
