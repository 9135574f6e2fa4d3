"""An average of small networks for tables. docs/table-models.md explains the recipe."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from catfast.data.protocol import TABLE
from catfast.models.architecture import Architecture
from catfast.models.base import Block, Model, Optimize, Predict, TensorData, as_arrays, as_tensor
from catfast.models.curves import PIECES
from catfast.models.kinds import ModelKind
from catfast.models.linear_score import fit_linear_score
from catfast.models.members import Members, restraint
from catfast.models.perceptron import member_logits, perceptron_shapes
from catfast.models.recipe import Recipe, peak_lr
from catfast.models.rows import read_columns, weighted_sums
from catfast.models.settings import Settings
from catfast.models.survey import dense_width, survey

_MEMBERS, _HIDDEN = 6, (48, 48)
_MOST_COLUMNS = 256
_EPOCHS, _FEWEST_EPOCHS, _FEWEST_STEPS = 30, 4, 100
_WORK = 250_000


class Perceptrons(Model, Block):
    """Training leaves its result here, in the tensors of `perceptron_shapes`."""

    columns: Tensor
    score_weight: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        members, *widths = architecture.widths
        self.title = f"{members} x MLP({', '.join(map(str, widths))}, 1)"
        self.values_an_example = widths[0] * PIECES
        for name, shape in perceptron_shapes(architecture).items():
            if name in ("columns", "knots"):
                dtype = torch.int64 if name == "columns" else torch.float32
                self.register_buffer(name, torch.zeros(shape, dtype=dtype))
            else:
                self.register_parameter(name, nn.Parameter(torch.zeros(shape)))

    def logits(self, inputs: Tensor) -> Tensor:
        rows = inputs.float()
        values = torch.cat([rows[:, self.columns].T, (rows @ self.score_weight)[None]])
        return member_logits(self.state_dict(keep_vars=True), values, torch.relu).mean(0)

    def fit[T](
        self, train: TensorData, validation: TensorData, optimize: Optimize[T], predict: Predict
    ) -> T:
        """Choose the columns and fit the score, then train the members on those alone."""
        columns, candidates = survey(train, len(self.columns)).columns, dense_width(train) + 1
        score_weight, scores = fit_linear_score(train)

        def read(data: TensorData, scores: np.ndarray) -> TensorData:
            values = np.column_stack([read_columns(as_arrays(data.inputs), columns), scores])
            return TensorData(as_tensor(values), data.labels)

        validation = read(validation, weighted_sums(as_arrays(validation.inputs), score_weight))
        train = read(train, scores)
        surveyed = survey(train, len(columns) + 1)
        members = Members(self.architecture, surveyed, train.labels, candidates)
        history = optimize(members.to(self.columns.device), train, validation)
        found = {"columns": as_tensor(columns), "score_weight": as_tensor(score_weight)}
        self.load_state_dict(members.weights() | found)
        return history


def mlp_recipe(shape: tuple[int, ...], columns: int, count: int, settings: Settings) -> Recipe:
    """`columns` is the number of dense features."""
    curves = min(columns, _MOST_COLUMNS) + 1
    usual_batch = min(512, max(128, 2 ** round(math.log2(count / 64))))
    batch_size = min(count, settings.batch_size or usual_batch)
    # A large table's time grows only as the root of its rows, and hardly with its columns.
    affordable = _WORK / math.sqrt(count) / max(64, curves)
    fewest = max(_FEWEST_EPOCHS, _FEWEST_STEPS / math.ceil(count / batch_size))
    epochs = max(fewest, min(_EPOCHS, affordable))
    return Recipe(
        Architecture("mlp", shape, (_MEMBERS, curves, *_HIDDEN)),
        settings.optimizer or "adam",
        settings.epochs or math.ceil(epochs),
        batch_size,
        peak_lr(0.015, settings),
        settings.seed,
        balanced=False,
        weight_decay=0.3 * restraint(count),
    )


def _start(train: TensorData, settings: Settings) -> tuple[Model, Recipe]:
    recipe = mlp_recipe(train.input_shape, dense_width(train), len(train.labels), settings)
    return Perceptrons(recipe.architecture), recipe


KIND = ModelKind(Perceptrons, {TABLE: _start}, is_default=True)
