"""One training step: augment, forward, backward, update."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from catfast.errors import CatfastError
from catfast.models.base import Model
from catfast.models.kinds import kind_named
from catfast.models.recipe import Recipe
from catfast.optim import AdamW
from catfast.training import ranks
from catfast.training.augment import Augmenter
from catfast.training.graph import GraphReplay
from catfast.training.hardware import can_replay, has_bfloat16
from catfast.training.sgd import SGD


class Step:
    """Trains a model on one batch a call, and never waits for the device.

    `tensors()` and `loss_sum` are all the state that outlives a step.
    """

    def __init__(self, model: Model, recipe: Recipe, device: torch.device) -> None:
        self.model, kind = model, kind_named(recipe.architecture.kind)
        model.expect_batches(recipe.batch_size, ranks.own_share(recipe.batch_size))
        self.parameters = list(model.parameters())
        limits = recipe.augmentation
        self.augmenter = Augmenter(limits, model.input_shape, device) if limits else None
        self.lr = torch.tensor(recipe.lr, device=device)
        self.optimizer = self._optimizer(recipe)
        self.autocast = torch.autocast(
            device.type,
            torch.bfloat16,
            enabled=kind.uses_bfloat16 and has_bfloat16(device),
            cache_enabled=False,  # cached casts must not outlive a graph's capture
        )
        self.loss_sum = torch.zeros((), device=device)
        self._replayed = GraphReplay() if can_replay(device) and ranks.count() == 1 else None
        self._batch_size = recipe.batch_size
        self._forward: torch.nn.Module = model
        if ranks.count() > 1:
            fewest = ranks.count() * (2 if kind.has_batch_norm else 1)
            if recipe.batch_size < fewest:
                raise CatfastError(
                    f"A batch of {recipe.batch_size} is too small to share among {ranks.count()} "
                    f"ranks. Use a --batch-size of {fewest} or more, or fewer ranks."
                )
            self._forward = DistributedDataParallel(model)

    def __call__(self, batch: tuple[Tensor, ...], lr: float) -> None:
        self.lr.fill_(lr)
        if self._replayed and not batch[0].is_sparse_csr:  # Sparse batches differ in size.
            self._replayed(self._compute, *batch)
        else:
            self._compute(*batch)

    def _state(self) -> dict[str, Tensor]:
        state = {f"model/{name}": tensor for name, tensor in self.model.state_dict().items()}
        if isinstance(self.optimizer, AdamW):
            for name, parameter in self.model.named_parameters():
                for key, tensor in self.optimizer.state.get(parameter, {}).items():
                    state[f"{key}/{name}"] = tensor
        return state

    def is_finite(self) -> bool:
        return bool(torch.cat([t.flatten() for t in self._state().values()]).isfinite().all())

    def tensors(self) -> dict[str, np.ndarray]:
        """Copies of the model's and the optimizer's state."""
        return {name: tensor.cpu().numpy().copy() for name, tensor in self._state().items()}

    def restore(self, tensors: dict[str, np.ndarray], loss_sum: float) -> None:
        by_role: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for path, array in tensors.items():
            role, name = path.split("/")
            by_role[role][name] = torch.tensor(array)
        self.model.load_state_dict(by_role.pop("model"))
        for name, parameter in self.model.named_parameters():
            for key, saved in by_role.items():
                assert isinstance(self.optimizer, AdamW)
                value = (
                    saved[name] if key == "step" else torch.empty_like(parameter).copy_(saved[name])
                )
                self.optimizer.state[parameter][key] = value
        self.loss_sum.fill_(loss_sum)

    def _compute(self, inputs: Tensor, labels: Tensor, draws: Tensor | None = None) -> None:
        for parameter in self.parameters:
            parameter.grad = None
        if self.augmenter and draws is not None:
            inputs = self.augmenter.apply(inputs, draws)
        with self.autocast:
            loss = self._forward(inputs, labels)
        if ranks.count() > 1:
            # The ranks' gradients are averaged, and their shares of the batch may be unequal.
            loss = loss * (len(labels) * ranks.count() / self._batch_size)
        loss.backward()
        self.optimizer.step()
        self.loss_sum += loss.detach()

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
