"""From an architecture to a module."""

import copy

from torch import nn

from catfast.models.architecture import Architecture
from catfast.models.base import Model
from catfast.models.cnn import ConvNet, NormReLU
from catfast.models.logistic import Logistic
from catfast.models.pretrained import Pretrained
from catfast.nn import PoolNormReLU


def build(architecture: Architecture) -> Model:
    """An untrained model, ready for `load_state_dict`. Never touches the network."""
    if architecture.kind == "lr":
        return Logistic(architecture.input_shape, architecture.mirror)
    if architecture.kind == "cnn":
        return ConvNet(architecture)
    return Pretrained(architecture)


def plain_torch(module: nn.Module) -> nn.Module:
    """A copy in eval mode whose logits come from torch's own operators, as exporters need."""
    plain = copy.deepcopy(module)
    for name, layer in list(plain.named_modules()):
        if isinstance(layer, PoolNormReLU):
            norm = NormReLU(layer.num_features, device=layer.weight.device)
            norm.load_state_dict(layer.state_dict())
            plain.set_submodule(name, nn.Sequential(nn.MaxPool2d(2), norm))
    return plain.eval()
