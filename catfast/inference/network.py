"""Running an image model."""

from typing import Any

import numpy as np
import torch

from catfast.data.disk import DiskPixels, Pixels
from catfast.models import Architecture, build, predict_logits
from catfast.models.base import Model


class NetworkScorer:
    def __init__(self, architecture: dict[str, Any], module: Model) -> None:
        self.architecture = architecture
        self.module = module.eval()

    @classmethod
    def restore(
        cls, architecture: dict[str, Any], weights: dict[str, np.ndarray]
    ) -> "NetworkScorer":
        with torch.random.fork_rng(devices=[]):  # Building draws weights that are then replaced.
            module = build(Architecture.from_dict(architecture))
        module.load_state_dict({name: as_tensor(array) for name, array in weights.items()})
        return cls(architecture, module)

    @property
    def weights(self) -> dict[str, np.ndarray]:
        state = self.module.state_dict()
        return {name: tensor.cpu().contiguous().numpy() for name, tensor in state.items()}

    def logits(self, features: Pixels) -> np.ndarray:
        return predict_logits(self.module, as_inputs(features)).double().numpy()


def as_inputs(features: Pixels) -> torch.Tensor | DiskPixels:
    return features if isinstance(features, DiskPixels) else as_tensor(features)


def as_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array if array.flags.writeable else array.copy())
