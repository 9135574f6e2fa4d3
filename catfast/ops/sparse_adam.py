"""SparseAdam's operators, and the same step in plain PyTorch."""

import math

import torch
from torch import Tensor

from catfast.ops.library import operator
from catfast.ops.private import assert_on_device, sparse_parts


def sort_rows_plain(indices: Tensor, sizes: list[int]) -> Tensor:
    rows = indices.new_zeros(indices.shape[1])
    inside = torch.ones_like(rows, dtype=torch.bool)
    for index, size in zip(indices, sizes, strict=False):
        rows = rows * size + index
        inside &= (index >= 0) & (index < size)
    assert_on_device(inside.all(), f"the gradient's index is out of range for shape {tuple(sizes)}")
    return torch.stack(rows.sort(stable=True))


@torch.no_grad()
def sparse_adam_step_plain(
    param: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    values: Tensor,
    rows: Tensor,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    step: int,
    maximize: bool,
) -> None:
    distinct, owners = rows[0].unique_consecutive(return_inverse=True)
    grad = exp_avg.new_zeros(len(distinct), *values.shape[1:])
    grad.index_add_(0, owners, values[rows[1]].to(grad.dtype))
    # A leading axis stands in where the gradient has no sparse one.
    where = torch.unravel_index(distinct, (1, *param.shape[: param.dim() - values.dim() + 1]))
    first = exp_avg[None][where].lerp_(-grad if maximize else grad, 1 - beta1)
    second = exp_avg_sq[None][where].lerp_(grad.square(), 1 - beta2)
    exp_avg[None][where], exp_avg_sq[None][where] = first, second
    step_size = lr * math.sqrt(1 - beta2**step) / (1 - beta1**step)
    moved = param[None][where] - step_size * first / (second.sqrt() + eps)
    param[None][where] = moved.to(param.dtype)


_sort_rows = operator("sort_rows", lambda indices, sizes: indices.new_empty(2, indices.shape[1]))
sparse_adam_step = operator("sparse_adam_step", lambda *arguments: None, sparse_adam_step_plain)


def sorted_entries(grad: Tensor) -> tuple[Tensor, Tensor]:
    """A sparse gradient's `values` and `rows`, as the step takes them. Its indices are checked."""
    indices, values = sparse_parts(grad)
    return values, (_sort_rows if indices.is_cpu else sort_rows_plain)(indices, list(grad.shape))
