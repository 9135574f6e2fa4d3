"""Many labels in chunks: torch's matrix products, and the fused loss between them.

It serves GPUs, and 16-bit products on processors that have instructions for them.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import linear

from catfast.ops.bce import loss_alone, loss_with_grad
from catfast.ops.bce_plain import MEAN, SUM, has_ignored_target
from catfast.ops.label_targets import chunk_reader

# Logits in a chunk. A CPU's stay in its last-level cache; a GPU's must hide the launches.
CPU_CHUNK, GPU_CHUNK = 2**21, 2**24
NARROWEST = 256  # a product of fewer rows or labels would run at the memory's speed


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def check_layer(input: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor) -> None:
    if input.dim() != 2 or weight.dim() != 2 or input.shape[1] != weight.shape[1]:
        raise RuntimeError(
            f"input and weight must have shapes (N, D) and (C, D), got {tuple(input.shape)} and "
            f"{tuple(weight.shape)}"
        )
    if not (input.is_floating_point() or input.dtype is torch.uint8):
        raise RuntimeError(f"input must be floating or uint8, got {input.dtype}")
    if not weight.is_floating_point():
        raise RuntimeError(f"weight must be floating, got {weight.dtype}")
    shapes = {
        "target": (target, (input.shape[0], weight.shape[0])),
        "bias": (bias, weight.shape[:1]),
    }
    for name, (tensor, shape) in shapes.items():
        if tensor is not None and tensor.shape != shape:
            raise RuntimeError(f"{name} must have shape {tuple(shape)}, got {tuple(tensor.shape)}")


def scaled(input: Tensor, input_scale: float, dtype: torch.dtype) -> Tensor:
    return (input if input_scale == 1 else input.to(wide_dtype(dtype)) * input_scale).to(dtype)


def chunk_shape(target: Tensor) -> tuple[int, int]:
    """Only the longer axis is cut, so that the gradient which all chunks add to is the smaller."""
    rows, labels = (max(size, 1) for size in target.shape)
    size = CPU_CHUNK if target.is_cpu else GPU_CHUNK
    step = max(size // min(rows, labels) // NARROWEST, 1) * NARROWEST
    return (rows, min(step, labels)) if labels >= rows else (min(step, rows), labels)


def _add_product(total: Tensor, left: Tensor, right: Tensor, is_first: bool) -> None:
    if left.dtype is total.dtype:
        total.addmm_(left, right, beta=0 if is_first else 1)
        return
    # A sum that is not yet divided by the count may overflow float16.
    widens = left.is_cuda and left.dtype is torch.float16
    product = torch.mm(left, right, out_dtype=torch.float32) if widens else left @ right
    (total.copy_ if is_first else total.add_)(product)


def empty_results(
    input: Tensor, weight: Tensor, dtype: torch.dtype, wanted: Sequence[bool]
) -> tuple[Tensor, ...]:
    """The loss, the count of targets, and the gradients by input, weight and bias."""

    def gradient(matrix: Tensor) -> Tensor:
        # It is laid out as the matrix is, or autograd would copy it. float16 would lose a mean's
        # gradients before they are scaled up.
        stored = matrix.dtype if matrix.dtype is torch.bfloat16 else dtype
        if matrix.stride(0) == 1 and matrix.stride(1) > 1:
            return matrix.new_empty(matrix.shape[::-1], dtype=stored).T
        return matrix.new_empty(matrix.shape, dtype=stored)

    return (
        weight.new_empty((), dtype=dtype),
        weight.new_empty((), dtype=torch.int64),
        gradient(input) if wanted[0] else weight.new_empty(0, dtype=dtype),
        gradient(weight) if wanted[1] else weight.new_empty(0, dtype=dtype),
        weight.new_empty(weight.shape[0] if wanted[2] else 0, dtype=dtype),
    )


def in_chunks(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    sample_weight: Tensor | None,
    pos_weight: Tensor | None,
    reduction: int,
    options: Sequence[float],
    input_scale: float,
    dtype: torch.dtype,
    wanted: Sequence[bool],
) -> tuple[Tensor, ...]:
    """As the operator `many_labels_pass`, with products in `dtype`. The gradients are those of the
    sum even for a mean, whose own would underflow in float16."""
    check_layer(input, weight, bias, target)
    weights = [
        each if each is None else each.expand(target.shape) for each in (sample_weight, pos_weight)
    ]
    wide, (height, width) = wide_dtype(dtype), chunk_shape(target)
    loss, count, *grads = empty_results(input, weight, wide, wanted)
    input_grad, weight_grad, bias_grad = grads
    read_targets = chunk_reader(target, height, width)
    total = loss.new_zeros((), dtype=torch.float64)
    count.fill_(target.numel())
    for grad in grads if target.numel() == 0 else [bias_grad]:
        grad.zero_()

    # What all chunks share is converted once, and its gradient is summed in the wide type.
    if height == len(input):
        input, remaining_scale = scaled(input, input_scale, dtype), 1.0
        input_grad = input_grad.to(wide)
    else:
        weight, remaining_scale = weight.to(dtype), input_scale
        weight_grad = weight_grad.to(wide)
    for top in range(0, len(input), height):
        rows = slice(top, min(top + height, len(input)))
        examples = scaled(input[rows], remaining_scale, dtype)
        for left in range(0, len(weight), width):
            labels = slice(left, min(left + width, len(weight)))
            layer, targets = weight[labels].to(dtype), read_targets(rows, labels)
            part, grad = (loss_with_grad if any(wanted) else loss_alone)(
                linear(examples, layer, None if bias is None else bias[labels].to(dtype)),
                targets,
                *(each if each is None else each[rows, labels] for each in weights),
                SUM,
                options,
                True,
            )
            total += part
            if has_ignored_target(options):
                count -= (targets == options[-1]).sum()
            if wanted[0]:
                _add_product(input_grad[rows], grad, layer, is_first=left == 0)
            if wanted[1]:
                _add_product(weight_grad[labels], grad.T, examples, is_first=top == 0)
            if wanted[2]:
                bias_grad[labels] += grad.sum(0, dtype=wide)
            del grad, targets  # before the next chunk's are made
    if input_scale != 1:
        input_grad *= input_scale
    if reduction == MEAN:
        total /= count.clamp(min=1) if has_ignored_target(options) else count
    return loss.copy_(total), count, input_grad.to(grads[0]), weight_grad.to(grads[1]), bias_grad
