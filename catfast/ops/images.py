"""What the operators on batches of images share."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def empty_batch(like: Tensor, *shape: Any, dtype: torch.dtype | None = None) -> Tensor:
    _, channels, height, width = shape
    strides = height * width * channels, 1, width * channels, channels
    return like.new_empty_strided(shape, strides, dtype=dtype)


def unpool(values: Tensor, corners: Tensor, height: int, width: int) -> Tensor:
    """Each value in its corner of a window, and zeros elsewhere."""
    images, channels, rows, columns = values.shape
    places = torch.arange(4, device=values.device).view(2, 1, 2)
    windows = values[:, :, :, None, :, None] * (corners[:, :, :, None, :, None] == places)
    whole = windows.reshape(images, channels, 2 * rows, 2 * columns)
    return functional.pad(whole, (0, width % 2, 0, height % 2))


def laid_out_as(input: Tensor, output: Tensor) -> Tensor:
    """The kernels write channels-last. As in torch, contiguous input gives contiguous output."""
    return output.contiguous() if input.stride(1) != 1 and input.is_contiguous() else output
