"""Pictures that stay in a file, and are read a few at a time.

They are read, not mapped: mapped pages count as the process's memory.
"""

import math
import os
import resource
import shutil
import tempfile
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from catfast.errors import CatfastError, OnNotice
from catfast.files import cache_folder

BLOCK_BYTES = 1 << 21
_AHEAD_BYTES = 1 << 23


class PixelFile:
    """An open file with pictures of one shape, back to back from `start`."""

    def __init__(self, file: IO[bytes], name: str, start: int, shape: tuple[int, ...]) -> None:
        self.descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.descriptor)
        self.name, self.start, self.shape = name, start, shape
        self.size = math.prod(shape)
        self._written = os.fstat(self.descriptor).st_mtime_ns
        self._fetched = -1

    def read(self, rows: np.ndarray) -> np.ndarray:
        from catfast.ops.native import native

        pixels, error = native.read_rows(self.descriptor, self._offsets(rows), self.size)
        if error > 0:
            raise CatfastError(f"Cannot read {self.name}: {os.strerror(error)}. Check its disk.")
        if error or os.fstat(self.descriptor).st_mtime_ns != self._written:
            raise CatfastError(f"{self.name} changed during the run. Run it again.")
        return pixels.reshape(-1, *self.shape)

    def prefetch(self, rows: np.ndarray) -> None:
        """Have the system fetch these rows from the disk, all at once and in the background."""
        # Asking costs as much as reading what the system has cached, so stop while the disk rests.
        before, self._fetched = self._fetched, resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        if self._fetched != before and hasattr(os, "posix_fadvise"):
            for offset in self._offsets(rows).tolist():
                os.posix_fadvise(self.descriptor, offset, self.size, os.POSIX_FADV_WILLNEED)

    def _offsets(self, rows: np.ndarray) -> np.ndarray:
        return self.start + rows * self.size


@dataclass(frozen=True, eq=False)
class DiskPixels:
    """Stands in for a uint8 array (N, H, W, C). Indexing selects rows; `np.asarray` reads them."""

    file: PixelFile
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.file.shape

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any) -> "DiskPixels":
        return replace(self, rows=self.rows[rows if isinstance(rows, slice) else np.asarray(rows)])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.file.read(self.rows)

    def batches(self, selections: Iterable[Any]) -> Iterator[np.ndarray]:
        """The pixels of each selection of rows, while the disk works on those to come."""
        waiting: deque[np.ndarray] = deque()
        for selection in selections:
            rows = self.rows[selection]
            self.file.prefetch(rows)
            waiting.append(rows)
            if (len(waiting) - 1) * len(rows) * self.file.size >= _AHEAD_BYTES:
                yield self.file.read(waiting.popleft())
        yield from map(self.file.read, waiting)


Pixels = np.ndarray | DiskPixels


def blocks(array: Any, length: int | None = None) -> Iterator[Any]:
    """All the rows in turn, `length` or a few megabytes at a time. No rows make one empty block."""
    length = length or max(1, BLOCK_BYTES // max(1, math.prod(array.shape[1:])))
    slices = (slice(start, start + length) for start in range(0, max(1, len(array)), length))
    return array.batches(slices) if isinstance(array, DiskPixels) else (array[s] for s in slices)


def write_cache(
    pieces: Iterable[np.ndarray], shape: tuple[int, ...], notice: OnNotice
) -> DiskPixels:
    """Store up to `shape[0]` pictures in a file that has no name, so no crash leaves it behind."""
    folder, size = cache_folder(), math.prod(shape)
    name = f"the cache of pictures in {folder}"
    remedy = "Set CATFAST_CACHE to a folder on a disk with room, or use a smaller --image-size."

    @contextmanager
    def writing() -> Iterator[None]:  # Not around `pieces`, whose errors are their source's.
        try:
            yield
        except OSError as error:
            raise CatfastError(f"Cannot write {name}: {error.strerror}. {remedy}") from None

    with writing():
        folder.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(folder).free
        if size > free:
            raise CatfastError(
                f"Cannot write {name}: {shape[0]:,} pictures of {shape[2]} x {shape[1]} take "
                f"{size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. {remedy}"
            )
        if _is_in_memory(folder):
            notice(f"{folder} is not on a disk, so the cache of pictures takes memory. {remedy}")
        file = tempfile.TemporaryFile(dir=folder, buffering=BLOCK_BYTES)  # noqa: SIM115
    try:
        for piece in pieces:
            with writing():
                file.write(np.ascontiguousarray(piece).data)
        with writing():
            file.flush()
        stored = PixelFile(file, name, 0, shape[1:])
        return DiskPixels(stored, np.arange(file.tell() // stored.size))
    finally:
        with suppress(OSError):  # Closing tries a failed write again.
            file.close()


def _is_in_memory(folder: Path) -> bool:
    mounts, device = Path("/proc/self/mountinfo"), folder.stat().st_dev
    return mounts.exists() and any(
        line.split()[2] == b"%d:%d" % (os.major(device), os.minor(device))
        and line.partition(b" - ")[2].startswith((b"tmpfs ", b"ramfs ", b"devtmpfs "))
        for line in mounts.read_bytes().splitlines()
    )
