"""Sparse CSR matrices: the check of their indices, and their product in plain PyTorch.

torch does not check a sparse tensor when it is made, and its own operations trust the indices.
"""

import torch
from torch import Tensor

Parts = tuple[Tensor, Tensor, Tensor]


def csr_parts(input: Tensor) -> Parts:
    """Where each row starts, and each entry's column and value."""
    if input.layout is not torch.sparse_csr:
        raise RuntimeError(
            f"input must be dense or sparse CSR, got {input.layout}; convert it once with "
            "to_sparse_csr()"
        )
    return input.crow_indices(), input.col_indices(), input.values()


def can_read(tensor: Tensor) -> bool:
    """Whether the host may wait for the tensor's values."""
    return not (tensor.is_meta or (tensor.is_cuda and torch.cuda.is_current_stream_capturing()))


def check_csr(input: Tensor) -> None:
    starts, columns, values = csr_parts(input)
    if input.dim() != 2 or values.dim() != 1 or columns.shape != values.shape:
        problem = "it must have two dimensions, and one column and one number for each entry"
    elif starts.shape != (input.shape[0] + 1,):
        problem = f"crow_indices must have one element more than the {input.shape[0]} rows"
    elif starts[0] != 0 or starts[-1] != len(values) or (starts[1:] < starts[:-1]).any():
        problem = f"crow_indices must go from 0 to the {len(values)} entries and never fall"
    elif len(columns):
        least, most = map(int, columns.aminmax())
        if least >= 0 and most < input.shape[1]:
            return
        wrong = least if least < 0 else most
        problem = f"col_indices must be from 0 to {input.shape[1] - 1}, got {wrong}"
    else:
        return
    raise RuntimeError(f"input is a malformed CSR matrix: {problem}")


def csr_product(input: Tensor, vector: Tensor) -> Tensor:
    """`input @ vector`, in the vector's dtype. Unlike torch's, it has every derivative."""
    check_csr(input)
    starts, columns, values = csr_parts(input)
    rows = torch.repeat_interleave(starts.diff(), output_size=len(values))
    terms = values.to(vector.dtype) * vector.index_select(0, columns)
    return terms.new_zeros(input.shape[0]).index_add(0, rows, terms)
