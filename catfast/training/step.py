"""One training step: augment, forward, backward, update."""

import torch
from torch import Tensor

from catfast.data.augment import Augmenter
from catfast.models.base import Model
from catfast.optim import AdamW
from catfast.training.graph import Replayed
from catfast.training.hardware import can_replay, has_bfloat16
from catfast.training.recipe import Recipe
from catfast.training.sgd import SGD


class Step:
    """Trains a model on one batch a call, and never waits for the device.

    The model and the optimizer hold all the state that outlives an epoch.
    """

    def __init__(self, model: Model, recipe: Recipe, device: torch.device) -> None:
        self.model = model
        self.parameters = list(model.parameters())
        limits = recipe.augmentation
        self.augmenter = Augmenter(limits, model.input_shape, device) if limits else None
        self.lr = torch.tensor(recipe.lr, device=device)
        self.optimizer = self._optimizer(recipe)
        self.autocast = torch.autocast(
            device.type,
            torch.bfloat16,
            enabled=recipe.architecture.kind == "cnn" and has_bfloat16(device),
            cache_enabled=False,  # cached casts must not outlive a graph's capture
        )
        self._loss_sum = torch.zeros((), device=device)
        self._replayed = Replayed() if can_replay(device) else None

    def __call__(self, batch: tuple[Tensor, ...], lr: float) -> None:
        self.lr.fill_(lr)
        if self._replayed:
            self._replayed(self._compute, *batch)
        else:
            self._compute(*batch)

    def take_loss_sum(self) -> float:
        """The sum of the steps' losses since the last call. This does wait for the device."""
        total = self._loss_sum.item()
        self._loss_sum.zero_()
        return total

    def _compute(self, inputs: Tensor, labels: Tensor, draws: Tensor | None = None) -> None:
        for parameter in self.parameters:
            parameter.grad = None
        if self.augmenter and draws is not None:
            inputs = self.augmenter.apply(inputs, draws)
        with self.autocast:
            loss = self.model(inputs, labels)
        loss.backward()
        self.optimizer.step()
        self._loss_sum += loss.detach()

    def _optimizer(self, recipe: Recipe) -> AdamW | SGD:
        if recipe.optimizer == "sgd":
            return SGD(self.parameters, self.lr)
        weights = [parameter for parameter in self.parameters if parameter.ndim > 1]
        others = [parameter for parameter in self.parameters if parameter.ndim == 1]
        groups = [
            {"params": weights, "weight_decay": recipe.weight_decay},
            {"params": others, "weight_decay": 0.0},
        ]
        return AdamW(groups, lr=self.lr, betas=(0.9, 0.99))
