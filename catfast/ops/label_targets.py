"""The targets of many labels, dense or sparse, a chunk at a time."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from catfast.ops.private import assert_on_device, sparse_parts


class Entries(NamedTuple):
    """What a sparse target stores. If `compressed`, `rows` says where each row starts."""

    rows: Tensor
    labels: Tensor
    values: Tensor
    compressed: bool


def entries_of(target: Tensor) -> Entries:
    if target.layout not in (torch.sparse_coo, torch.sparse_csr):
        raise RuntimeError(f"a sparse target must be CSR or COO, got {target.layout}")
    if target.dim() != 2 or target.dense_dim():
        raise RuntimeError(
            f"a sparse target must have two axes, both sparse, got shape {tuple(target.shape)} "
            f"with {target.dense_dim()} dense"
        )
    if target.requires_grad and torch.is_grad_enabled():
        raise RuntimeError("a sparse target takes no gradient; detach it, or make it dense")
    if target.is_sparse:
        # Not coalesce(), which waits for a GPU, and writes out of bounds at a negative index.
        (rows, labels), values = sparse_parts(target)
    else:
        rows, labels, values = target.crow_indices(), target.col_indices(), target.values()
    rows, labels = rows.long().contiguous(), labels.long().contiguous()
    return Entries(rows, labels, values, compressed=not target.is_sparse)


def _checked_coordinates(target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The row, label and value of each entry. torch checks none unless it is asked to."""
    rows, labels, values, compressed = entries_of(target)
    (height, width), count = target.shape, len(values)
    malformed = (
        f"the sparse target is malformed: its indices do not fit its shape {(height, width)}"
    )
    if labels.shape != (count,) or rows.shape != (height + 1 if compressed else count,):
        raise RuntimeError(malformed)
    faults = []
    if compressed:
        faults = [rows[:1] != 0, rows[-1:] != count, rows.diff() < 0]
        rows = torch.searchsorted(rows, torch.arange(count, device=rows.device), right=True) - 1
    inside = rows.clamp(0, height - 1), labels.clamp(0, width - 1)
    assert_on_device(~torch.cat([*faults, rows != inside[0], labels != inside[1]]).any(), malformed)
    return *inside, values


def chunk_reader(target: Tensor, height: int, width: int) -> Callable[[slice, slice], Tensor]:
    """Returns a function that gives the dense targets of one chunk, of at most this size."""
    if target.layout == torch.strided:
        return lambda rows, labels: target[rows, labels]
    entry_rows, entry_labels, values = _checked_coordinates(target)
    corners = entry_rows // height * target.shape[1] + entry_labels // width
    places = entry_rows % height * width + entry_labels % width

    def read(rows: slice, labels: slice) -> Tensor:
        # The others add zero: picking out this chunk's entries would wait for the device.
        is_here = corners == rows.start // height * target.shape[1] + labels.start // width
        dense = values.new_zeros(height * width)
        dense.index_add_(0, places, values.masked_fill(~is_here, 0))
        return dense.view(height, width)[: rows.stop - rows.start, : labels.stop - labels.start]

    return read


def as_dense(target: Tensor) -> Tensor:
    height, width = target.shape
    return chunk_reader(target, max(height, 1), max(width, 1))(slice(0, height), slice(0, width))
