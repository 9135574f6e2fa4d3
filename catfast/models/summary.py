"""A model's layers, with their shapes and sizes."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from catfast.models.base import Block, Model
from catfast.models.prediction import predict_logits
from catfast.nn import ConvPool2d


@dataclass(frozen=True)
class Layer:
    name: str
    output_shape: tuple[int, ...]
    """Of one example; (channels, height, width) inside a CNN."""
    parameters: int


def summarise(module: Model) -> list[Layer]:
    """The layers in the order in which they run."""
    found: dict[nn.Module, Layer] = {}

    def record(layer: nn.Module, _inputs: object, output: Tensor) -> None:
        parameters = sum(parameter.numel() for parameter in layer.parameters())
        found[layer] = Layer(_name(layer), tuple(output.shape[1:]), parameters)

    hooks = [layer.register_forward_hook(record) for layer in _layers(module)]
    try:
        predict_logits(module, torch.zeros(1, *module.input_shape, dtype=torch.uint8))
    finally:
        for hook in hooks:
            hook.remove()
    return list(found.values())


def _layers(module: nn.Module) -> list[nn.Module]:
    children = list(module.children())
    if isinstance(module, Block) or not children:
        return [module]
    return [layer for child in children for layer in _layers(child)]


def _name(layer: nn.Module) -> str:
    if isinstance(layer, nn.Linear):
        return f"Linear({layer.in_features}, {layer.out_features})"
    if isinstance(layer, nn.Conv2d):
        return f"Conv2d({layer.in_channels}, {layer.out_channels}, {layer.kernel_size[0]})"
    if isinstance(layer, ConvPool2d):
        return f"ConvPool2d({layer.in_channels}, {layer.out_channels})"
    return layer.title if isinstance(layer, Block) else type(layer).__name__
