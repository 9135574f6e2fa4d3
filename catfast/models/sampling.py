"""What a sample of the training pictures decides: their normalisation, and mirroring."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from catfast.models.architecture import Architecture
from catfast.models.base import Model, TensorData
from catfast.models.mirroring import orientation_matters
from catfast.models.recipe import Recipe
from catfast.models.settings import Settings

_SAMPLE_VALUES = 2**23


def start_on_pictures(
    network: Callable[[Architecture], Model],
    choose_recipe: Callable[[tuple[int, ...], int, Settings, bool], Recipe],
    is_linear: bool = False,
) -> Callable[[TensorData, Settings], tuple[Model, Recipe]]:
    """`choose_recipe` is told the pictures' shape and number, and whether they may be mirrored."""

    def start(train: TensorData, settings: Settings) -> tuple[Model, Recipe]:
        pictures, labels = _sample(train)
        mirror = bool(settings.augment) and not orientation_matters(pictures, labels, is_linear)
        recipe = choose_recipe(train.input_shape, len(train.labels), settings, mirror)
        model = network(recipe.architecture)
        model.adapt(pictures)
        return model, recipe

    return start


def _sample(train: TensorData) -> tuple[Tensor, Tensor]:
    """Evenly spaced examples of each class: enough for statistics, few enough to be quick."""
    wanted = max(8, _SAMPLE_VALUES // (2 * math.prod(train.input_shape)))
    classes = [torch.nonzero(train.labels == label).flatten() for label in (0, 1)]
    rows = torch.cat([members[:: math.ceil(len(members) / wanted)] for members in classes])
    inputs = train.inputs[rows]
    pictures = inputs if isinstance(inputs, Tensor) else torch.from_numpy(np.asarray(inputs))
    return pictures, train.labels[rows]
