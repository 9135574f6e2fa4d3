"""The memory that pictures may take, and the choice between it and the disk."""

import math
import os
import re
from collections.abc import Callable, Iterable

import numpy as np

from catfast.data.disk import Pixels, write_cache
from catfast.data.limits import total_memory
from catfast.errors import CatfastError, warn


class Budget:
    """Shared by all the pictures of a run. `size` is in bytes, or a text such as "2GB"."""

    def __init__(
        self, size: float | str | None = None, notify: Callable[[str], None] = warn
    ) -> None:
        # Under torchrun, each of a machine's ranks holds all the data.
        ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        memory = total_memory() / ranks
        self.size = memory / 2 if size is None else min(_in_bytes(size), memory)
        self.left = self.size
        self.notify = notify

    def has_room(self, size: int) -> bool:
        """For so many bytes and for the copy that splitting them makes."""
        return 2 * size <= self.left

    def grants(self, size: int) -> bool:
        """Count so many bytes as held, or say that they stay on disk."""
        if self.has_room(size):
            self.left -= size
            return True
        self.notify(
            f"Pictures stream from disk, to stay within a --memory-budget of "
            f"{self.size / 1e6:,g} MB."
        )
        return False

    def store(self, pieces: Iterable[np.ndarray], shape: tuple[int, ...]) -> Pixels:
        """Join blocks of pictures, of which there may be fewer than `shape` says."""
        if not self.grants(math.prod(shape)):
            return write_cache(pieces, shape, self.notify)
        pixels, count = np.empty(shape, np.uint8), 0
        for piece in pieces:
            pixels[count : count + len(piece)] = piece
            count += len(piece)
        return pixels[:count]


def _in_bytes(size: float | str) -> float:
    if isinstance(size, int | float | np.integer) and size >= 0:
        return float(size)
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([kmgt])(i?)b?", str(size).strip().lower())
    if not match:
        raise CatfastError(f"--memory-budget must be a size such as 500MB or 8GB, not {size!r}.")
    return float(match[1]) * (1024 if match[3] else 1000) ** (1 + "kmgt".index(match[2]))
