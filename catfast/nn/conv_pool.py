"""Convolution and max pool as one module."""

import torch
from torch import Tensor, nn

from catfast.ops.conv_pool import conv_pool


# Not a Conv2d: tools that swap those, or fold a batch norm into one, would not know of the pool.
class ConvPool2d(nn.Module):
    """`Conv2d(in_channels, out_channels, 3, padding=1)` and `MaxPool2d(2)` in one operator.

    It has that Conv2d's state dict and first weights. It is fastest on channels-last input.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        bias: bool = True,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = in_channels, out_channels
        drawn = nn.Conv2d(in_channels, out_channels, 3, bias=bias, device=device, dtype=dtype)
        self.weight = drawn.weight
        self.register_parameter("bias", drawn.bias)  # type: ignore[arg-type]

    def reset_parameters(self) -> None:
        nn.Conv2d.reset_parameters(self)  # type: ignore[arg-type]

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, bias={self.bias is not None}"

    def forward(self, input: Tensor) -> Tensor:
        return conv_pool(input, self.weight, self.bias)
