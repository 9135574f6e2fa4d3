"""From an architecture to a module."""

import copy

from torch import nn

from catfast.models.architecture import Architecture
from catfast.models.base import Model
from catfast.models.cnn import ConvNet
from catfast.models.logistic import Logistic
from catfast.models.pretrained import Pretrained


def build(architecture: Architecture) -> Model:
    """An untrained model, ready for `load_state_dict`. Never touches the network."""
    if architecture.kind == "lr":
        return Logistic(architecture.input_shape, architecture.mirror)
    if architecture.kind == "cnn":
        return ConvNet(architecture)
    return Pretrained(architecture)


def plain_torch(module: nn.Module) -> nn.Module:
    """A copy for prediction that uses torch's own operators only, as exporters need."""
    return copy.deepcopy(module).eval()
