"""Measuring whether mirroring the training pictures would erase what tells the classes apart."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

_CHANCE_LIMIT = 4.0
_MOST_OF_A_CLASS = 128
_PATCHES, _PATCH_SIDE = 32, 7
_STANDARD_ERRORS = 5.0
_DEVIATIONS = 0.7
"""A smaller difference between the classes is worth less than mirroring is, however certain."""


def orientation_matters(images: Tensor, labels: Tensor, is_linear: bool = False) -> bool:
    """It does for digits, letters and arrows, and does not for most photographs.

    A linear model cannot use a shape that may lie anywhere.
    """
    classes = [images[labels == label] for label in (0, 1)]
    if min(map(len, classes)) < 2:
        return False
    return _differ_in_side(classes) or (not is_linear and _differ_in_direction(classes))


def _differ_in_side(classes: list[Tensor]) -> bool:
    """Whether the classes' mean pictures differ more between left and right than by chance."""
    means, chance = [], 0.0
    for members in classes:
        lopsided = members.float().sub_(members.flip(2))
        mean = lopsided.mean(0)
        means.append(mean)
        chance += _square_sum(lopsided.sub_(mean)) / (len(members) * (len(members) - 1))
    return _square_sum(means[1] - means[0]) > _CHANCE_LIMIT * chance


def _square_sum(values: Tensor) -> float:
    return torch.linalg.vector_norm(values).item() ** 2


def _differ_in_direction(classes: list[Tensor]) -> bool:
    """Whether some shape, wherever it is, faces one way in one class and the other in the other."""
    classes = [members[:: math.ceil(len(members) / _MOST_OF_A_CLASS)] for members in classes]
    grey = torch.cat(classes).mean(3, dtype=torch.float32)[:, None]
    freedom = len(grey) - 2
    # Student's t has longer tails for few pictures.
    errors = _STANDARD_ERRORS * (1 + 10 / freedom) * math.sqrt(sum(1 / len(c) for c in classes))
    for leanings in _leanings_by_scale(grey - grey.mean()):
        one, other = leanings.split(list(map(len, classes)))
        squares = sum(len(each) * each.var(0, correction=0) for each in (one, other))
        limit = max(errors, _DEVIATIONS) * (squares / freedom + 1e-6) ** 0.5
        first, second = one.mean(0), other.mean(0)
        if ((first * second < 0) & ((first - second).abs() > limit)).any():
            return True
    return False


def _leanings_by_scale(grey: Tensor) -> Iterator[Tensor]:
    """For each picture and patch, how much better its best match is than its mirror image's."""
    generator = torch.Generator().manual_seed(0)
    side = min(_PATCH_SIDE, min(grey.shape[2:]) // 2)
    while side > 1 and min(grey.shape[2:]) >= side:
        sources = torch.randint(len(grey), (_PATCHES,), generator=generator)
        patches = torch.stack([_striking_patch(grey[i, 0], side, generator) for i in sources])
        both = torch.cat([patches, patches.flip(2)])[:, None].to(memory_format=torch.channels_last)
        batches = grey.split(1 + 2**16 // grey[0].numel())
        maps = (functional.conv2d(batch, both, padding=side // 2) for batch in batches)
        matches = torch.cat([each.amax((2, 3)) for each in maps])
        plain, mirrored = matches.chunk(2, dim=1)
        # The constant drowns the rounding errors of an even picture.
        leanings = (plain - mirrored) / (plain.abs() + mirrored.abs() + 100)
        leanings[sources, range(_PATCHES)] = 0  # A patch always matches where it came from.
        yield leanings
        grey = functional.avg_pool2d(grey, 2)


def _striking_patch(picture: Tensor, side: int, generator: torch.Generator) -> Tensor:
    """Of some drawn at random, the one with the most contrast, less its mean."""
    windows = picture.unfold(0, side, 1).unfold(1, side, 1)
    rows, columns = (torch.randint(n, (64,), generator=generator) for n in windows.shape[:2])
    patches = windows[rows, columns]
    patch = patches[patches.var((1, 2)).argmax()]
    return patch - patch.mean()
