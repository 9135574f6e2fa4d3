"""Max pool, batch norm and ReLU as one module."""

from typing import Any

from torch import Tensor, nn
from torch.fx import Proxy
from torch.nn import functional

from catfast.nn.norm_host import NormHost
from catfast.ops.pool_norm import pool_norm_relu


class PoolNormReLU(NormHost):
    """`MaxPool2d(2)`, `BatchNorm2d(num_features)` and `ReLU` in one operator.

    It takes BatchNorm2d's arguments and has its state dict. It is fastest on channels-last input.
    Tools that look for batch norms find its child `norm`, and may replace that.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not self.is_plain_norm:
            return self.norm(functional.max_pool2d(input, 2)).relu()
        training: Any = self.training
        if isinstance(input, Proxy):
            training = _mode_in_graph(self, input)
        elif input.dim() != 4:
            raise ValueError(f"input must have shape (N, C, H, W), got {tuple(input.shape)}")
        mean, variance, batches = self.running_mean, self.running_var, self.num_batches_tracked
        if self.training and not self.track_running_stats:
            mean = variance = None
        # What this call adds to the count of batches.
        counted: Any = mean is not None and batches is not None and training
        momentum = self.momentum
        if momentum is None:  # a plain average over all batches
            momentum = 0.0 if counted is False else 1 / (batches + counted).clamp(min=1).item()
        weight, bias = self.weight, self.bias
        output = pool_norm_relu(
            input,
            input.new_ones(self.num_features) if weight is None else weight,
            input.new_zeros(self.num_features) if bias is None else bias,
            mean,
            variance,
            mean is None or training,
            momentum,
            self.eps,
        )
        if counted is not False:
            batches.add_(1 * counted)  # type: ignore[union-attr]
        return output


def _mode_in_graph(module: nn.Module, input: Proxy) -> Proxy:
    """`module.training` as a node, so that the traced graph follows `train()` and `eval()`."""
    tracer: Any = input.tracer
    path = f"{tracer.path_of_module(module)}.training".lstrip(".")
    return tracer.create_proxy("get_attr", path, (), {})
