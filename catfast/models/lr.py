"""Logistic regression on pixels or on a table's features."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from catfast.data.protocol import IMAGE, TABLE, input_kind
from catfast.models.architecture import Architecture
from catfast.models.base import (
    Model,
    Optimize,
    Predict,
    TensorData,
    as_arrays,
    as_rows,
    as_tensor,
)
from catfast.models.bending import find_curves
from catfast.models.centring import for_raw_inputs
from catfast.models.curves import bend, curve_shapes, heights
from catfast.models.kinds import ModelKind
from catfast.models.recipe import Recipe, peak_lr
from catfast.models.sampling import start_on_pictures
from catfast.models.settings import Settings
from catfast.nn.functional import linear_bce

_LBFGS_ITERATIONS = 1000
_SCALES = {IMAGE: 1 / 255, TABLE: 1.0}


class Logistic(Model):
    """One linear layer, from zero weights, on `(inputs - centre) * scale`."""

    centre: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.scale = _SCALES[input_kind(self.input_shape)]
        self.linear = nn.Linear(math.prod(self.input_shape), 1)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)
        self.register_buffer("centre", torch.zeros(self.linear.in_features))

    def adapt(self, inputs: Tensor) -> None:
        # Raw pixels are all positive, which makes every weight overshoot in the same direction.
        self.centre.copy_(inputs.flatten(1).mean(0, dtype=torch.float32))

    @torch.no_grad()
    def absorb_scaling(self, centre: Tensor, spread: float) -> None:
        """Having been fitted on `(features - centre) / spread`, take raw features from now on."""
        self.centre.copy_(centre)
        self.linear.weight.div_(spread)

    def logits(self, inputs: Tensor) -> Tensor:
        if inputs.is_sparse_csr:  # A table's centre is zero.
            return inputs @ self.linear.weight[0] + self.linear.bias
        return self.linear((inputs.flatten(1) - self.centre).mul_(self.scale)).squeeze(1)

    def loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        mirrored = self.input_shape if self.architecture.mirror else None
        layer = self.linear
        weight, bias = for_raw_inputs(layer.weight, layer.bias, self.centre, self.scale, mirrored)
        rows = inputs if inputs.is_sparse_csr else inputs.flatten(1)
        loss = linear_bce(rows, weight, bias, labels, input_scale=self.scale)
        if inputs.is_sparse_csr:
            # L-BFGS's penalty, or Adam learns rare terms by heart. It is not in the reported loss.
            penalty = weight.square().sum() / (2 * self.training_rows)
            return loss + (penalty - penalty.detach())
        return loss

    def fit[T](
        self, train: TensorData, validation: TensorData, optimize: Optimize[T], predict: Predict
    ) -> T:
        self.training_rows = len(train.labels)
        return super().fit(train, validation, optimize, predict)

    def evidence(self, inputs: Tensor, signs: Tensor) -> Tensor:
        if inputs.is_sparse_csr:
            weights = self.linear.weight[0, inputs.col_indices()]
            return inputs.values() * weights * signs.repeat_interleave(inputs.crow_indices().diff())
        terms = (inputs.flatten(1) - self.centre) * self.linear.weight * self.scale
        return (terms * signs[:, None]).view(inputs.shape)

    def input_weights(self) -> Tensor:
        return self.linear.weight.detach().reshape(self.input_shape)


class BentLogistic(Logistic):
    """Some of a table's columns pass through curves first, which are fixed before the fit."""

    columns: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        for name, shape in curve_shapes(architecture.widths[0], 1).items():
            dtype = torch.int64 if name == "columns" else torch.float32
            self.register_buffer(name, torch.zeros(shape, dtype=dtype))

    def logits(self, inputs: Tensor) -> Tensor:
        return super().logits(self._bent(inputs))

    def loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return super().loss(self._bent(inputs), labels)

    def evidence(self, inputs: Tensor, signs: Tensor) -> Tensor:
        return super().evidence(self._bent(inputs), signs)

    def fit[T](
        self, train: TensorData, validation: TensorData, optimize: Optimize[T], predict: Predict
    ) -> T:
        """Bend the rows once, and fit the layer on them."""
        train, validation = (
            data._replace(inputs=as_rows(bend(self._curves(), as_arrays(data.inputs))))
            for data in (train, validation)
        )
        straight = Logistic(Architecture("lr", self.input_shape)).to(self.columns.device)
        straight.linear = self.linear
        return straight.fit(train, validation, optimize, predict)

    def _curves(self) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy() for name, tensor in self.named_buffers()}

    def _bent(self, inputs: Tensor) -> Tensor:
        if inputs.is_sparse_csr:
            return as_tensor(bend(self._curves(), as_arrays(inputs.cpu()))).to(inputs.device)
        rows = inputs.float()
        bent = heights(self.state_dict(), rows[:, self.columns].T)[:, 0].T
        return rows.index_copy(1, self.columns, bent)


def logistic(architecture: Architecture) -> Logistic:
    return BentLogistic(architecture) if architecture.widths else Logistic(architecture)


def pixel_recipe(shape: tuple[int, ...], count: int, settings: Settings, mirror: bool) -> Recipe:
    """Logistic regression on pictures. With Adam, the short run is what regularises."""
    pixels = math.prod(shape)
    optimizer = settings.optimizer or "adam"
    architecture = Architecture("lr", shape, mirror=mirror and optimizer != "lbfgs")
    recipe = logistic_recipe(architecture, count, settings, optimizer, 3 / pixels)
    return replace(recipe, balanced=True, annealed=True, l2=pixels / 30)


def table_recipe(shape: tuple[int, ...], count: int, settings: Settings) -> Recipe:
    """Classes keep their shares, so that the probabilities are those of the table's rows."""
    optimizer = settings.optimizer or "lbfgs"
    return logistic_recipe(Architecture("lr", shape), count, settings, optimizer, 0.03)


def logistic_recipe(
    architecture: Architecture, count: int, settings: Settings, optimizer: str, adam_lr: float
) -> Recipe:
    if optimizer == "lbfgs":
        batch_size, epochs = count, _LBFGS_ITERATIONS
    else:
        batch_size = min(count, settings.batch_size or min(1024, max(64, count // 100)))
        epochs = max(10, math.ceil(500 / math.ceil(count / batch_size)))
    return Recipe(
        architecture,
        optimizer,
        settings.epochs or epochs,
        batch_size,
        peak_lr(adam_lr, settings),
        settings.seed,
        balanced=False,
        annealed=batch_size < count,
    )


def _start_on_table(train: TensorData, settings: Settings) -> tuple[Model, Recipe]:
    recipe = table_recipe(train.input_shape, len(train.labels), settings)
    # Adam and SGD may resume from a checkpoint, for which this function is not called.
    curves = find_curves(train) if recipe.optimizer == "lbfgs" else {}
    widths = (len(curves["columns"]),) if curves else ()
    model = logistic(replace(recipe.architecture, widths=widths))
    model.load_state_dict(model.state_dict() | curves)
    return model, recipe


KIND = ModelKind(
    logistic,
    {IMAGE: start_on_pictures(Logistic, pixel_recipe, is_linear=True), TABLE: _start_on_table},
    is_default=True,
    is_linear=True,
)
