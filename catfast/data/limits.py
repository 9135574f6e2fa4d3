"""The largest inputs that catfast accepts. docs/data.md states them."""

import functools
import math
import os
from contextlib import suppress
from pathlib import Path

from catfast.errors import CatfastError

MAX_PHOTO_PIXELS = 80_000_000
MAX_IMAGE_SIDE = 1024
"""Of the pictures that a model sees. Photos are reduced to the model's size as they are read."""
MAX_COLUMNS = 20_000
MAX_CATEGORIES = 1_000
MAX_FEATURES = 50_000


@functools.cache
def total_memory() -> float:
    """The computer's, or the less that a container or a job scheduler allows."""
    if not hasattr(os, "sysconf"):
        return math.inf
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_group_limits()])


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
