"""What the trainer asks of every model."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from catfast.data.disk import DiskPixels
from catfast.data.sparse import Features, SparseRows, csr
from catfast.models.architecture import Architecture
from catfast.nn.functional import binary_cross_entropy_with_logits

Rows = Tensor | DiskPixels | SparseRows
"""Examples, of which `as_tensor` makes a batch for a model."""


def as_tensor(rows: Rows | np.ndarray) -> Tensor:
    """It shares their memory. `SparseRows` become a sparse CSR tensor."""
    if isinstance(rows, SparseRows):
        starts, columns, values = map(as_tensor, rows.arrays())
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse")  # That these tensors are in beta.
            return torch.sparse_csr_tensor(
                starts, columns, values, rows.shape, check_invariants=False
            )
    if isinstance(rows, Tensor):
        return rows
    array = np.asarray(rows)
    return torch.from_numpy(array if array.flags.writeable else array.copy())


def as_rows(features: Features) -> Rows:
    return as_tensor(features) if isinstance(features, np.ndarray) else features


def as_arrays(rows: Rows) -> np.ndarray | SparseRows:
    """A table's rows, which are on the CPU, in NumPy's or SciPy's form."""
    if isinstance(rows, Tensor) and rows.is_sparse_csr:
        values, columns, starts = rows.values(), rows.col_indices(), rows.crow_indices()
        return SparseRows(csr(values.numpy(), columns.numpy(), starts.numpy(), rows.shape[1]))
    return rows if isinstance(rows, SparseRows) else np.asarray(rows)


class TensorData(NamedTuple):
    inputs: Rows
    """uint8 pictures (N, H, W, C), or float32 rows (N, D) that are already scaled and coded."""
    labels: Tensor
    """Zeros and ones, (N,)."""
    roles: np.ndarray | None = None
    """For a table, the `Role` of each feature."""

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.inputs.shape[1:])


type Optimize[T] = Callable[[Model, TensorData, TensorData], T]
"""Trains a model by the run's recipe, given training and validation data."""
Predict = Callable[[nn.Module, Rows], Tensor]


class Model(nn.Module):
    """Called with examples, a model gives their logits; with labels too, their mean loss.

    The loss goes through `forward` so that a model can fuse it with its last layer and still be
    wrapped by modules that only intercept `forward`.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.input_shape = architecture.input_shape

    def forward(self, inputs: Tensor, labels: Tensor | None = None) -> Tensor:
        return self.logits(inputs) if labels is None else self.loss(inputs, labels)

    def logits(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(self.logits(inputs), labels)

    def adapt(self, inputs: Tensor) -> None:
        """Take the statistics that normalise pixels from a sample of the training pictures."""

    def fit[T](
        self, train: TensorData, validation: TensorData, optimize: Optimize[T], predict: Predict
    ) -> T:
        """Hand the part that is trained, by default the whole, to `optimize`."""
        return optimize(self, train, validation)

    def expect_batches(self, size: int, own_rows: slice) -> None:
        """Called before the first step, with the part of each batch that this rank will get."""

    def evidence(self, inputs: Tensor, signs: Tensor) -> Tensor:
        """How much each part of each input speaks for its answer, which is +1 or -1 in `signs`.

        For pictures it is shaped like the inputs, or is a coarser grid over them. By default it is
        the gradient's size. A table's model overrides that with each feature's part of the logit,
        less that of a row of zeros, times the sign: (N, D), or a value for each sparse cell.
        """
        inputs = inputs.float().requires_grad_()
        return torch.autograd.grad(self.logits(inputs).sum(), inputs)[0].abs()

    def input_weights(self) -> Tensor | None:
        """The weight of each input, shaped like one example, if the model has such a thing."""
        return None


class Block(nn.Module):
    """A network within a model, which a summary shows as one layer."""

    title: str
    values_an_example: int
    """As it takes them in. Prediction sizes its batches by this."""
