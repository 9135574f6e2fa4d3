"""The order in which examples are trained on, and how each is changed."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from catfast.data.disk import DiskPixels
from catfast.data.sparse import SparseRows
from catfast.models.base import TensorData, as_tensor
from catfast.models.recipe import Recipe
from catfast.training import ranks
from catfast.training.augment import Augmenter
from catfast.training.hardware import place

_EPOCH_STRIDE = 0x9E3779B9
"""Odd and large, so that near seeds share no epoch in the 32 bits that torch's generator uses."""


class Batches:
    """Batches of one fixed shape. An epoch depends only on the seed and on its own number."""

    def __init__(
        self, train: TensorData, recipe: Recipe, augmenter: Augmenter | None, device: torch.device
    ) -> None:
        self.recipe = recipe
        self.augmenter = augmenter
        self.device = device
        self.steps = math.ceil(len(train.labels) / recipe.batch_size)
        inputs = train.inputs
        self.inputs = place(inputs, device) if isinstance(inputs, Tensor) else inputs
        self.labels = train.labels.to(device, torch.float32)
        self.labels = self.labels + recipe.label_smoothing * (0.5 - self.labels)
        everyone = torch.arange(len(train.labels))
        classes = [everyone[train.labels == label] for label in (0, 1)]
        self.groups = classes if recipe.balanced else [everyone]

    def after(self, done: int) -> Iterator[tuple[Tensor, ...]]:
        """The batches of all epochs, but for the first `done`."""
        for past in range(done // self.steps, self.recipe.epochs):
            yield from self.epoch(past + 1, skipped=max(0, done - past * self.steps))

    def epoch(self, number: int, skipped: int = 0) -> Iterator[tuple[Tensor, ...]]:
        """This rank's inputs, labels and, with augmentation, its draws; on the training device."""
        seed = (self.recipe.seed + number * _EPOCH_STRIDE) % 2**32
        generator = torch.Generator().manual_seed(seed)
        places = self.steps * self.recipe.batch_size
        # The groups take turns, so each batch holds them in equal parts.
        share = math.ceil(places / len(self.groups))
        turns = [_shuffled(group, share, generator) for group in self.groups]
        order = torch.stack(turns, dim=1).flatten()[:places]

        columns = [order, self.labels[order.to(self.device)]]
        if self.augmenter:
            columns.append(self.augmenter.draw(places, generator).to(self.device))
        size = self.recipe.batch_size
        rows, *rest = [
            column.unflatten(0, (-1, size))[skipped:, ranks.own_share(size)] for column in columns
        ]
        inputs = (batch.to(self.device) for batch in self._select(rows))
        yield from zip(inputs, *rest, strict=True)

    def _select(self, batches: Tensor) -> Iterator[Tensor]:
        inputs = self.inputs
        if isinstance(inputs, DiskPixels):
            return map(torch.from_numpy, inputs.batches(batches.numpy()))
        if isinstance(inputs, SparseRows):
            return (as_tensor(inputs[rows]) for rows in batches.numpy())
        return (inputs.index_select(0, rows) for rows in batches.to(inputs.device))


def _shuffled(members: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """`count` of the members in random order, none again before all have had their turn."""
    rounds = math.ceil(count / len(members))
    order = torch.cat([torch.randperm(len(members), generator=generator) for _ in range(rounds)])
    return members[order[:count]]
