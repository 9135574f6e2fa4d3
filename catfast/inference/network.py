"""Running a model in torch."""

from typing import Any

import numpy as np
import torch

from catfast.data.sparse import Features, SparseRows
from catfast.errors import OnNotice
from catfast.inference.devices import choose_device
from catfast.inference.scorers import Scorer, table_scorer
from catfast.models import Architecture
from catfast.models.base import Model, as_rows, as_tensor
from catfast.models.kinds import build
from catfast.models.prediction import find_evidence, predict_logits


class NetworkScorer:
    def __init__(self, module: Model) -> None:
        self.architecture = module.architecture
        self.module = module.eval()

    @classmethod
    def restore(cls, architecture: Architecture, weights: dict[str, np.ndarray]) -> "NetworkScorer":
        with torch.random.fork_rng(devices=[]):  # Building draws weights that are then replaced.
            module = build(architecture)
        module.load_state_dict({name: as_tensor(array) for name, array in weights.items()})
        return cls(module)

    @property
    def weights(self) -> dict[str, np.ndarray]:
        state = self.module.state_dict()
        return {name: tensor.cpu().contiguous().numpy() for name, tensor in state.items()}

    def logits(self, features: Features) -> np.ndarray:
        return predict_logits(self.module, as_rows(features)).double().numpy()

    def evidence(self, features: np.ndarray | SparseRows, is_positive: np.ndarray) -> Any:
        found = find_evidence(self.module, as_tensor(features), as_tensor(is_positive)).numpy()
        return features.with_values(found) if isinstance(features, SparseRows) else found

    def move_to(self, device: object, notice: OnNotice) -> None:
        self.module.to(choose_device(str(device), notice))


def scorer_for(module: Model) -> Scorer:
    """The kind that loading would give, so that a saved model repeats its run's scores."""
    network = NetworkScorer(module)
    scorer = table_scorer(module.architecture)
    return scorer(module.architecture, network.weights) if scorer else network
