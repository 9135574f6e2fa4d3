"""From examples and settings to a trained model."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import torch

from catfast.errors import CatfastError
from catfast.models import Kind, build, predict_logits
from catfast.models.base import Model
from catfast.models.pretrained import Pretrained, load_pretrained
from catfast.nn.functional import binary_cross_entropy_with_logits
from catfast.training import recipe as recipes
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
) -> Trained:
    """Train a new model. The validation data, which may be empty, is only reported on."""
    started = time.perf_counter()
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
        else:
            model, recipe = _new_model(kind, train, settings)
            architecture = recipe.architecture
        if on_start:
            on_start(model)
        fit = _fit_head if isinstance(model, Pretrained) else fit_model
        history = fit(model.to(device), train, validation, recipe, device, on_progress)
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
    return Trained(model, architecture, history, time.perf_counter() - started, resolved)


def fit_model(
    model: Model,
    train: Examples,
    validation: Examples,
    recipe: Recipe,
    device: torch.device,
    on_progress: Callable[[Progress], None] | None = None,
) -> tuple[Progress, ...]:
    """Train a model that is already on the device by this recipe, and return the history."""
    history = []

    def report(progress: Progress) -> None:
        loss = _validation_loss(model, validation, recipe.balanced)
        history.append(replace(progress, validation_loss=loss))
        if on_progress:
            on_progress(history[-1])

    minimise = converge if recipe.optimizer == "lbfgs" else descend
    minimise(model, train, recipe, device, report)
    return tuple(history)


def _new_model(kind: Kind, train: Examples, settings: Settings) -> tuple[Model, Recipe]:
    shape, count = tuple(train.inputs.shape[1:]), len(train.labels)
    if len(shape) == 1:
        recipe = recipes.table_recipe(shape, count, settings)
        return build(recipe.architecture), recipe
    sample = _sample(train)
    mirror = settings.augment and not orientation_matters(*sample)
    choose = recipes.cnn_recipe if kind == "cnn" else recipes.pixel_recipe
    recipe = choose(shape, count, settings, mirror)
    model = build(recipe.architecture)
    model.adapt(sample.inputs)
    return model, recipe


def _sample(train: Examples) -> Examples:
    """Evenly spaced examples of each class: enough for statistics, few enough to be quick."""
    wanted = max(8, _SAMPLE_VALUES // (2 * train.inputs[0].numel()))
    classes = [torch.nonzero(train.labels == label).flatten() for label in (0, 1)]
    rows = torch.cat([members[:: math.ceil(len(members) / wanted)] for members in classes])
    return Examples(train.inputs[rows], train.labels[rows])


def _fit_head(
    model: Model,
    train: Examples,
    validation: Examples,
    recipe: Recipe,
    device: torch.device,
    on_progress: Callable[[Progress], None] | None,
) -> tuple[Progress, ...]:
    """Compute the backbone's features once, and fit the head on them as on a table."""
    assert isinstance(model, Pretrained)
    features = predict_logits(model.backbone, train.inputs)
    centre = features.mean(0)
    spread = features.sub_(centre).std().item() or 1.0
    train = Examples(features.div_(spread), train.labels)
    if len(validation.labels):
        held_out = predict_logits(model.backbone, validation.inputs)
        validation = Examples((held_out - centre) / spread, validation.labels)
    history = fit_model(model.head, train, validation, recipe, device, on_progress)
    model.head.absorb_scaling(centre, spread)
    return history


def _validation_loss(model: Model, validation: Examples, balanced: bool) -> float | None:
    if not len(validation.labels):
        return None
    labels = validation.labels.float()
    logits = predict_logits(model, validation.inputs)
    losses = binary_cross_entropy_with_logits(logits, labels, reduction="none")
    groups = [losses[labels == label] for label in labels.unique()] if balanced else [losses]
    return torch.stack([group.mean() for group in groups]).mean().item()
