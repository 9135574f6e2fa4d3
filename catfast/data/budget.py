"""The memory that pictures may take, and the choice between it and the disk."""

import math
import os
from collections.abc import Iterable

import numpy as np

from catfast.data.disk import Pixels, write_cache
from catfast.data.limits import total_memory
from catfast.errors import OnNotice


class Budget:
    """Shared by all the pictures of a run. `size` is in bytes."""

    def __init__(self, size: float | None, notice: OnNotice) -> None:
        # Under torchrun, each of a machine's ranks holds all the data.
        ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        memory = total_memory() / ranks
        self.size = memory / 2 if size is None else min(size, memory)
        self.left = self.size
        self.notice = notice

    def has_room(self, size: int) -> bool:
        """For so many bytes and for the copy that splitting them makes."""
        return 2 * size <= self.left

    def grants(self, size: int) -> bool:
        """Count so many bytes as held, or say that they stay on disk."""
        if self.has_room(size):
            self.left -= size
            return True
        self.notice(
            f"Pictures stream from disk, to stay within a --memory-budget of "
            f"{self.size / 1e6:,g} MB."
        )
        return False

    def store(self, pieces: Iterable[np.ndarray], shape: tuple[int, ...]) -> Pixels:
        """Join blocks of pictures, of which there may be fewer than `shape` says."""
        if not self.grants(math.prod(shape)):
            return write_cache(pieces, shape, self.notice)
        pixels, count = np.empty(shape, np.uint8), 0
        for piece in pieces:
            pixels[count : count + len(piece)] = piece
            count += len(piece)
        return pixels[:count]
