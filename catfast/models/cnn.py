"""A small convolutional network for pictures of any size, grey or colour."""

import torch
from torch import Tensor, nn

from catfast.models.architecture import Architecture
from catfast.models.base import Model
from catfast.nn import PoolNormReLU


class NormReLU(nn.BatchNorm2d):
    """Batch norm and ReLU, for the blocks that keep the picture's size."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).relu_()


class GlobalMax(nn.Module):
    """The largest value of each channel, wherever in the picture it is."""

    def forward(self, input: Tensor) -> Tensor:
        return torch.max_pool2d(input, input.shape[2:]).flatten(1)


class ConvNet(Model):
    """Blocks of 3x3 convolution, pooling, batch norm and ReLU, a maximum and a linear layer."""

    pixel_mean: Tensor
    pixel_deviation: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.input_shape = architecture.input_shape
        self.mirror = architecture.mirror
        self.register_buffer("pixel_mean", torch.tensor(127.5))
        self.register_buffer("pixel_deviation", torch.tensor(64.0))
        self.features = nn.Sequential()
        channels = self.input_shape[2]
        for block, width in enumerate(architecture.widths):
            finish = PoolNormReLU if block < architecture.pooled_blocks else NormReLU
            self.features.append(nn.Conv2d(channels, width, 3, padding=1, bias=False))
            self.features.append(finish(width))
            channels = width
        self.features.append(GlobalMax())
        self.linear = nn.Linear(channels, 1)
        self.to(memory_format=torch.channels_last)

    def adapt(self, inputs: Tensor) -> None:
        deviation, mean = torch.std_mean(inputs.float(), correction=0)
        self.pixel_mean.copy_(mean)
        self.pixel_deviation.copy_(deviation.clamp(min=1))

    def logits(self, inputs: Tensor) -> Tensor:
        # (N, H, W, C) in memory is what torch calls channels-last, so the permutation is free.
        pixels = (inputs - self.pixel_mean).div_(self.pixel_deviation).permute(0, 3, 1, 2)
        features = self.features(pixels)
        if self.mirror and not self.training:
            features = (features + self.features(pixels.flip(3))) / 2
        return self.linear(features).squeeze(1)
