"""From examples and settings to a trained model."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from catfast.data.disk import DiskPixels
from catfast.errors import CatfastError
from catfast.models import Kind, build, predict_logits
from catfast.models.base import Model
from catfast.models.pretrained import Pretrained, load_pretrained
from catfast.nn.functional import binary_cross_entropy_with_logits
from catfast.training import ranks
from catfast.training import recipe as recipes
from catfast.training.checkpoints import Checkpoints
from catfast.training.convergence import converge
from catfast.training.descent import descend
from catfast.training.hardware import training_on
from catfast.training.recipe import Recipe
from catfast.training.records import Examples, Progress, Trained
from catfast.training.settings import Settings
from catfast.training.symmetry import orientation_matters

__all__ = ["Examples", "Progress", "Settings", "Trained", "train_model"]

_SAMPLE_VALUES = 2**23


def train_model(
    kind: Kind,
    train: Examples,
    validation: Examples,
    settings: Settings,
    device: torch.device | str = "cpu",
    on_progress: Callable[[Progress], None] | None = None,
    on_start: Callable[[Model], None] | None = None,
    checkpoints: Checkpoints | None = None,
) -> Trained:
    """Train a new model. The validation data, which may be empty, is only reported on."""
    checkpoints = checkpoints or Checkpoints()
    earlier = checkpoints.begin(kind)
    device = torch.device(device)
    shape = tuple(train.inputs.shape[1:])
    recipes.check_choices(kind, shape, settings)
    if not 0 < train.labels.count_nonzero() < len(train.labels):
        raise CatfastError("The training data has one class only. It needs examples of both.")

    model: Model
    with training_on(device, settings.seed):
        if kind == "pretrained":
            source = settings.backbone or recipes.DEFAULT_BACKBONE
            architecture, model = load_pretrained(source, shape, recipes.backbone_side(shape))
            settings = replace(settings, backbone=source)
            recipe = recipes.head_recipe(model.head.input_shape[0], len(train.labels), settings)
            recipe = earlier.recipe if earlier else recipe
        elif earlier:
            recipe, architecture = earlier.recipe, earlier.recipe.architecture
            model = build(architecture)
        else:
            model, recipe = _new_model(kind, train, settings)
            architecture = recipe.architecture
        if on_start:
            on_start(model)
        fit = _fit_head if isinstance(model, Pretrained) else fit_model
        history = fit(model.to(device), train, validation, recipe, device, on_progress, checkpoints)
        model.cpu().eval()

    is_stochastic = recipe.optimizer != "lbfgs"
    resolved = replace(
        settings,
        epochs=recipe.epochs,
        batch_size=recipe.batch_size if is_stochastic else None,
        lr=recipe.lr if is_stochastic else None,
        optimizer=recipe.optimizer,
        augment=recipe.augmentation is not None or architecture.mirror,
    )
    return Trained(model, architecture, history, checkpoints.seconds, resolved)


def fit_model(
    model: Model,
    train: Examples,
    validation: Examples,
    recipe: Recipe,
    device: torch.device,
    on_progress: Callable[[Progress], None] | None = None,
    checkpoints: Checkpoints | None = None,
) -> tuple[Progress, ...]:
    """Train a model that is already on the device by this recipe, and return the history."""

    def report(progress: Progress) -> Progress:
        loss = _validation_loss(model, validation, recipe.balanced)
        progress = replace(progress, validation_loss=loss)
        if on_progress:
            on_progress(progress)
        return progress

    if recipe.optimizer == "lbfgs":
        return converge(model, train, recipe, device, report)
    return descend(model, train, recipe, device, report, checkpoints or Checkpoints())


def _new_model(kind: Kind, train: Examples, settings: Settings) -> tuple[Model, Recipe]:
    shape, count = tuple(train.inputs.shape[1:]), len(train.labels)
    if len(shape) == 1:
        recipe = recipes.table_recipe(shape, count, settings)
        return build(recipe.architecture), recipe
    pictures, labels = _sample(train)
    mirror = settings.augment and not orientation_matters(pictures, labels)
    choose = recipes.cnn_recipe if kind == "cnn" else recipes.pixel_recipe
    recipe = choose(shape, count, settings, mirror)
    model = build(recipe.architecture)
    model.adapt(pictures)
    return model, recipe


def _sample(train: Examples) -> tuple[torch.Tensor, torch.Tensor]:
    """Evenly spaced examples of each class: enough for statistics, few enough to be quick."""
    wanted = max(8, _SAMPLE_VALUES // (2 * math.prod(train.inputs.shape[1:])))
    classes = [torch.nonzero(train.labels == label).flatten() for label in (0, 1)]
    rows = torch.cat([members[:: math.ceil(len(members) / wanted)] for members in classes])
    inputs = train.inputs[rows]
    if isinstance(inputs, DiskPixels):
        inputs = torch.from_numpy(np.asarray(inputs))
    return inputs, train.labels[rows]


def _fit_head(
    model: Model,
    train: Examples,
    validation: Examples,
    recipe: Recipe,
    device: torch.device,
    on_progress: Callable[[Progress], None] | None,
    checkpoints: Checkpoints,
) -> tuple[Progress, ...]:
    """Compute the backbone's features once, and fit the head on them as on a table."""
    assert isinstance(model, Pretrained)
    features = _outputs(model.backbone, train.inputs)
    centre = features.mean(0)
    spread = features.sub_(centre).std().item() or 1.0
    train = Examples(features.div_(spread), train.labels)
    if len(validation.labels):
        held_out = _outputs(model.backbone, validation.inputs)
        validation = Examples((held_out - centre) / spread, validation.labels)
    history = fit_model(model.head, train, validation, recipe, device, on_progress, checkpoints)
    model.head.absorb_scaling(centre, spread)
    return history


def _outputs(module: torch.nn.Module, inputs: torch.Tensor | DiskPixels) -> torch.Tensor:
    return torch.cat(ranks.in_shares(lambda share: predict_logits(module, share), inputs))


def _validation_loss(model: Model, validation: Examples, balanced: bool) -> float | None:
    if not len(validation.labels):
        return None
    labels = validation.labels.float()
    logits = _outputs(model, validation.inputs)
    losses = binary_cross_entropy_with_logits(logits, labels, reduction="none")
    groups = [losses[labels == label] for label in labels.unique()] if balanced else [losses]
    return torch.stack([group.mean() for group in groups]).mean().item()
