"""The arrays in an HDF5 or npz file: whole, a block at a time, or left where they are."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from catfast.data.disk import DiskPixels, PixelFile
from catfast.data.limits import require_memory
from catfast.errors import CatfastError


@dataclass(frozen=True)
class ArrayFile:
    path: Path
    arrays: Any
    sizes: dict[str, int]
    """In bytes, for each key."""

    def load(self, key: str) -> np.ndarray:
        require_memory(self.sizes[key], f"{self.path}: {key!r}", "Use a part of the data.")
        array = np.asarray(self.arrays[key])
        # HDF5's strings of varying length arrive as objects.
        return array.astype(bytes) if array.dtype == object else array

    def unread(self, key: str) -> Any:
        """Something with a shape and a dtype that reads slices of rows; None if there is none."""
        raise NotImplementedError

    def in_place(self, key: str) -> DiskPixels | None:
        """The pictures, if the file holds their bytes just as a model takes them."""
        return None


@contextmanager
def open_arrays(path: Path) -> Iterator[ArrayFile]:
    try:
        with (_open_npz if path.suffix.lower() == ".npz" else _open_hdf5)(path) as file:
            yield file
    except CatfastError:
        raise
    except Exception as error:  # zipfile, zlib, NumPy and HDF5 each have types of their own.
        if "allow_pickle" in str(error):
            raise CatfastError(
                f"{path} holds Python objects, which could run code when loaded. Save the arrays "
                "as numbers or strings."
            ) from None
        raise CatfastError(
            f"Cannot read {path}: it is truncated, damaged or not a {path.suffix} file ({error}). "
            "Copy or download it again."
        ) from None


class _Hdf5(ArrayFile):
    def unread(self, key: str) -> Any:
        return self.arrays[key]

    def in_place(self, key: str) -> DiskPixels | None:
        array = self.arrays[key]
        shape = (*array.shape[1:], 1) if array.ndim == 3 else array.shape[1:]
        is_ready = array.dtype == np.uint8 and shape[2:] in ((1,), (3,))
        start = array.id.get_offset()  # None unless the bytes lie in one piece.
        if not is_ready or start is None or not 0 < array.nbytes == array.id.get_storage_size():
            return None
        with self.path.open("rb") as file:
            return DiskPixels(PixelFile(file, str(self.path), start, shape), np.arange(len(array)))


@contextmanager
def _open_hdf5(path: Path) -> Iterator[ArrayFile]:
    import h5py

    sizes = {}

    def note(key: str, item: object) -> None:
        # An external data set is a window on any other file of this computer.
        if isinstance(item, h5py.Dataset) and not item.external:
            sizes[key] = item.nbytes

    with h5py.File(path, "r") as file:
        file.visititems(note)
        yield _Hdf5(path, file, sizes)


class _Npz(ArrayFile):
    def unread(self, key: str) -> Any:
        stream = self.arrays.zip.open(f"{key}.npy")
        if np.lib.format.read_magic(stream) == (1, 0):  # Later versions are for records.
            shape, by_columns, dtype = np.lib.format.read_array_header_1_0(stream)
            if not by_columns:
                return _NpyRows(stream, stream.tell(), shape, dtype)
        return None


@dataclass(frozen=True)
class _NpyRows:
    stream: IO[bytes]
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        first, end, _ = rows.indices(len(self))
        size = self.dtype.itemsize * math.prod(self.shape[1:])
        if self.stream.tell() != self.start + first * size:
            self.stream.seek(self.start + first * size)
        content = self.stream.read((end - first) * size)
        return np.ndarray((end - first, *self.shape[1:]), self.dtype, content)


@contextmanager
def _open_npz(path: Path) -> Iterator[ArrayFile]:
    with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
        members = file.zip.infolist() if file.zip else []
        sizes = {info.filename.removesuffix(".npy"): info.file_size for info in members}
        yield _Npz(path, file, sizes)
