"""A small convolutional network for pictures of any size, grey or colour.

The recipe's constants come from cross-validation; see benchmarks/cross_validate.py.
"""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from catfast.data.protocol import IMAGE
from catfast.models.architecture import Architecture
from catfast.models.base import Model
from catfast.models.kinds import ModelKind
from catfast.models.recipe import Augmentation, Recipe, peak_lr
from catfast.models.sampling import start_on_pictures
from catfast.models.settings import Settings
from catfast.nn import ConvPool2d
from catfast.nn.functional import linear_bce
from catfast.ops.conv_blocks import can_fuse, conv_blocks
from catfast.ops.pool_norm import pool_norm_relu
from catfast.ops.private import has_hooks

_POSES = Augmentation(shift=0.1, turn=0.2, zoom=0.15, colour=0.5)
_SHIFTS = Augmentation(shift=0.125, colour=0.5)
"""Turning and zooming blur a picture, and a small one has no detail to spare."""


class NormReLU(nn.BatchNorm2d):
    """Batch norm and ReLU."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).relu_()

    def after_pool(self, input: Tensor) -> Tensor:
        if self.training:
            self.num_batches_tracked.add_(1)  # type: ignore[union-attr]
        tensors = self.weight, self.bias, self.running_mean, self.running_var
        return pool_norm_relu(input, *tensors, self.training, self.momentum, self.eps)


class Blocks(nn.Sequential):
    """The layers. On the CPU, all the blocks that pool run as one operator."""

    def of_pictures(self, pictures: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
        layers: list[Any] = list(self)
        parameters, buffers = [], []
        if can_fuse(pictures, mean, self.training) and not has_hooks(self, *layers):
            while isinstance(layers[0], ConvPool2d):
                convolution, norm, *layers = layers
                parameters += [convolution.weight, norm.weight, norm.bias]
                buffers += [norm.running_mean, norm.running_var, norm.num_batches_tracked]
        if not parameters:
            # (N, H, W, C) in memory is what torch calls channels-last, so the permutation is free.
            return self((pictures - mean).div_(deviation).permute(0, 3, 1, 2))
        settings = self.training, norm.momentum, norm.eps
        maps = conv_blocks(pictures, mean, deviation, parameters, buffers, *settings)
        for layer in layers:
            maps = layer(maps)
        return maps

    def forward(self, input: Tensor) -> Tensor:
        """On a GPU the pool joins the norm after it, instead of the convolution before it."""
        layers = iter(self)
        for layer in layers:
            if isinstance(layer, ConvPool2d) and not input.is_cpu:
                unpooled = nn.functional.conv2d(input, layer.weight, padding=1)
                input = next(layers).after_pool(unpooled)  # type: ignore[operator]
            else:
                input = layer(input)
        return input


class GlobalMax(nn.Module):
    """The largest value of each channel, wherever in the picture it is."""

    def forward(self, input: Tensor) -> Tensor:
        return torch.max_pool2d(input, input.shape[2:]).flatten(1)


class ConvNet(Model):
    """Blocks of 3x3 convolution, pooling, batch norm and ReLU, a maximum and a linear layer."""

    pixel_mean: Tensor
    pixel_deviation: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        blocks, pooled = len(architecture.widths), architecture.pooled_blocks
        if not (blocks and 0 <= pooled <= blocks and min(self.input_shape[:2]) >= 2**pooled):
            raise ValueError(f"the blocks do not fit the pictures: {architecture}")
        self.register_buffer("pixel_mean", torch.tensor(127.5))
        self.register_buffer("pixel_deviation", torch.tensor(64.0))
        self.features = Blocks()
        channels = self.input_shape[2]
        for block, width in enumerate(architecture.widths):
            if block < pooled:
                self.features.append(ConvPool2d(channels, width, bias=False))
            else:
                self.features.append(nn.Conv2d(channels, width, 3, padding=1, bias=False))
            self.features.append(NormReLU(width))
            channels = width
        self.features.append(GlobalMax())
        self.linear = nn.Linear(channels, 1)
        self.to(memory_format=torch.channels_last)

    def adapt(self, inputs: Tensor) -> None:
        deviation, mean = torch.std_mean(inputs.float(), correction=0)
        self.pixel_mean.copy_(mean)
        self.pixel_deviation.copy_(deviation.clamp(min=1))

    def logits(self, inputs: Tensor) -> Tensor:
        return self.linear(self._features(inputs)).squeeze(1)

    def loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return linear_bce(self._features(inputs), self.linear.weight, self.linear.bias, labels)

    def _features(self, inputs: Tensor) -> Tensor:
        scale = self.pixel_mean, self.pixel_deviation
        features = self.features.of_pictures(inputs, *scale)
        if self.architecture.mirror and not self.training:
            features = (features + self.features.of_pictures(inputs.flip(2), *scale)) / 2
        return features


def cnn_recipe(shape: tuple[int, ...], count: int, settings: Settings, mirror: bool) -> Recipe:
    halvings = math.log2(min(shape[:2]))
    blocks = max(3, round(halvings) - 2)
    widths = (32, 64, 128) if blocks == 3 else (16, 32, 64, *[128] * (blocks - 3))
    pooled_blocks = min(blocks, int(halvings))

    batch_size = min(count, settings.batch_size or (32 if count < 5000 else 64))
    # Past a few thousand small pictures, the run's time grows only as the root of the data's size.
    small_pictures = count * max(1, shape[0] * shape[1] / 32**2) ** 0.9
    passes = min(150 if blocks == 3 else 80, max(12, 8000 / math.sqrt(small_pictures)))
    # Pictures that repeat exactly are learnt by heart sooner.
    epochs = settings.epochs or math.ceil(passes if settings.augment else passes / 3)
    # Erasing pays only once the network has had time to learn pictures by heart.
    erase = 0.4 if epochs >= 40 else 0.0
    augmentation = replace(_POSES if blocks > 4 else _SHIFTS, mirror=mirror, erase=erase)
    steps = epochs * count / batch_size
    return Recipe(
        Architecture("cnn", shape, widths, pooled_blocks, mirror),
        settings.optimizer or "adam",
        epochs,
        batch_size,
        peak_lr(min(5e-3, max(2e-3, 4.5 / steps)), settings),
        settings.seed,
        balanced=True,
        # Decay acts at every step, so a longer run needs less for the same total.
        weight_decay=min(0.4, 4000 / steps),
        label_smoothing=0.1,
        augmentation=augmentation if settings.augment else None,
    )


KIND = ModelKind(
    ConvNet,
    {IMAGE: start_on_pictures(ConvNet, cnn_recipe)},
    is_default=True,
    has_batch_norm=True,
    uses_bfloat16=True,
)
