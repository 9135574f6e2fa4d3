"""Max pool, batch norm and ReLU as one module."""

from typing import Any

from torch import Tensor
from torch.nn.modules.batchnorm import _NormBase

from catfast.ops.pool_norm import pool_norm_relu


# Not a BatchNorm2d: tools that swap or fold those would silently drop the pool and the ReLU.
class PoolNormReLU(_NormBase):
    """`MaxPool2d(2)`, `BatchNorm2d(channels)` and `ReLU` in one operator.

    It takes BatchNorm2d's arguments and has its state dict. It is fastest on channels-last input.
    """

    def __init__(self, channels: int, *args: Any, **kwargs: Any) -> None:
        super().__init__(channels, *args, **kwargs)

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() != 4:
            raise ValueError(f"input must have shape (N, C, H, W), got {tuple(input.shape)}")
        mean, variance, batches = self.running_mean, self.running_var, self.num_batches_tracked
        tracks = self.training and self.track_running_stats and batches is not None
        if self.training and not tracks:
            mean = variance = None
        momentum = self.momentum
        if momentum is None:  # a plain average over all batches
            momentum = 1 / (float(batches) + 1) if tracks else 0.0  # type: ignore[arg-type]
        weight, bias = self.weight, self.bias
        output = pool_norm_relu(
            input,
            input.new_ones(self.num_features) if weight is None else weight,
            input.new_zeros(self.num_features) if bias is None else bias,
            mean,
            variance,
            self.training or mean is None,
            float(momentum),
            self.eps,
        )
        if tracks:
            batches.add_(1)  # type: ignore[union-attr]
        return output
