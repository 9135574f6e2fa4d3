"""The arrays in an HDF5 or npz file: whole, a block at a time, or left where they are."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from catfast.data.disk import DiskPixels, PixelFile
from catfast.data.limits import require_memory
from catfast.errors import CatfastError, is_out_of_memory

_DEEPEST_SOURCE = 4
"""Virtual data sets may be one another's sources, in a circle."""


@dataclass(frozen=True)
class ArrayFile:
    path: Path
    arrays: Any
    sizes: dict[str, int]
    """In bytes, for each key."""
    elsewhere: dict[str, str] = field(default_factory=dict)
    """For each key whose array is not to be had from this file, the reason."""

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
        if is_out_of_memory(error):
            raise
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

    sizes, elsewhere, links = {}, {}, list[bytes]()
    with h5py.File(path, "r") as file:
        file.id.links.visit(links.append)
        for key in (link.decode(errors="replace") for link in links):
            link = file.get(key, getlink=True)
            if isinstance(link, h5py.ExternalLink):
                elsewhere[key] = f"is a link to another file, {link.filename}"

        def measure(key: str, item: object) -> None:
            if isinstance(item, h5py.Dataset):
                if cause := _why_elsewhere(item):
                    elsewhere[key] = cause
                else:
                    sizes[key] = item.nbytes

        file.visititems(measure)
        yield _Hdf5(path, file, sizes, elsewhere)


def _why_elsewhere(array: Any, depth: int = 0) -> str | None:
    """HDF5 gives zeros, without a word, for what a virtual data set cannot find."""
    import h5py

    if array.external:  # A window on any other file of this computer.
        return f"is stored in another file, {array.external[0][0]}"
    if not array.is_virtual:
        return None
    sources, own = array.virtual_sources(), Path(array.file.filename)
    if sum(source.vspace.get_select_npoints() for source in sources) < array.size:
        return "is a virtual data set, and a part of it has no source"
    for name, key in dict.fromkeys((source.file_name, source.dset_name) for source in sources):
        places = [own] if name == "." else [own.parent / name, name, own.parent / Path(name).name]
        cause: str | None = f"is a virtual data set whose source is missing: {key!r} in {name}"
        if depth < _DEEPEST_SOURCE and (place := next(filter(h5py.is_hdf5, places), None)):
            with h5py.File(place, "r") as file:
                if isinstance(source := file.get(key), h5py.Dataset):
                    cause = _why_elsewhere(source, depth + 1)
        if cause:
            return cause
    return None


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
