"""Whether mirroring pictures would blur the difference between the classes."""

import torch
from torch import Tensor

_CHANCE_LIMIT = 4.0


def orientation_matters(images: Tensor, labels: Tensor) -> bool:
    """Whether the classes' mean pictures differ more between left and right than by chance.

    They do for digits, letters and arrows, and do not for most photographs.
    """
    means, chance = [], 0.0
    for label in (0, 1):
        members = images[labels == label]
        if len(members) < 2:
            return False
        lopsided = members.float().sub_(members.flip(2))
        mean = lopsided.mean(0)
        means.append(mean)
        chance += _square_sum(lopsided.sub_(mean)) / (len(members) * (len(members) - 1))
    return _square_sum(means[1] - means[0]) > _CHANCE_LIMIT * chance


def _square_sum(values: Tensor) -> float:
    return torch.linalg.vector_norm(values).item() ** 2
