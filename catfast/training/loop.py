"""From examples and settings to a trained model."""

from dataclasses import replace

import torch

from catfast.data.protocol import input_kind
from catfast.errors import CatfastError
from catfast.models.base import Model, Rows, TensorData
from catfast.models.kinds import build, check_inputs, check_settings, kind_named
from catfast.models.prediction import predict_logits
from catfast.models.recipe import Recipe
from catfast.models.settings import Settings
from catfast.nn.functional import binary_cross_entropy_with_logits
from catfast.training import ranks
from catfast.training.checkpoints import Checkpoints, Snapshot
from catfast.training.hardware import training_on
from catfast.training.lbfgs import fit_lbfgs
from catfast.training.minibatch import fit_minibatches
from catfast.training.observer import Observer
from catfast.training.records import Progress, Trained


def train_model(
    name: str,
    train: TensorData,
    validation: TensorData,
    settings: Settings,
    device: torch.device | str = "cpu",
    observer: Observer | None = None,
    checkpoints: Checkpoints | None = None,
) -> Trained:
    """Train a new model. The validation data, which may be empty, is only reported on."""
    observer, checkpoints = observer or Observer(), checkpoints or Checkpoints()
    device = torch.device(device)
    own = kind_named(name).own_settings
    settings = replace(settings, **{key: getattr(settings, key) or own[key] for key in own})

    def optimize(part: Model, train: TensorData, validation: TensorData) -> tuple[Progress, ...]:
        def report(progress: Progress) -> Progress:
            loss = _validation_loss(part, validation, recipe.balanced)
            observer.progress(progress := replace(progress, validation_loss=loss))
            return progress

        if recipe.optimizer == "lbfgs":
            return fit_lbfgs(part, train, recipe, device, report)
        return fit_minibatches(part, train, recipe, device, report, checkpoints)

    with training_on(device, settings.seed):
        model, recipe = _start(name, train, settings, checkpoints.begin(name))
        observer.model_started(name, model)
        history = model.to(device).fit(train, validation, optimize, _predict)
        model.cpu().eval()
    trained = Trained(model, history, checkpoints.seconds, recipe, _resolved(settings, recipe))
    observer.model_finished()
    return trained


def _start(
    name: str, train: TensorData, settings: Settings, resumed: Snapshot | None
) -> tuple[Model, Recipe]:
    kind, inputs = kind_named(name), input_kind(train.input_shape)
    check_inputs(name, inputs)
    check_settings(name, settings)
    if not 0 < train.labels.count_nonzero() < len(train.labels):
        raise CatfastError("The training data has one class only. It needs examples of both.")
    if resumed and not kind.is_pretrained:
        return build(resumed.recipe.architecture), resumed.recipe
    model, recipe = kind.starts[inputs](train, settings)
    return model, resumed.recipe if resumed else recipe


def _resolved(settings: Settings, recipe: Recipe) -> Settings:
    is_stochastic = recipe.optimizer != "lbfgs"
    return replace(
        settings,
        epochs=recipe.epochs,
        batch_size=recipe.batch_size if is_stochastic else None,
        lr=recipe.lr if is_stochastic else None,
        optimizer=recipe.optimizer,
        augment=recipe.augmentation is not None or recipe.architecture.mirror,
    )


def _predict(module: torch.nn.Module, inputs: Rows) -> torch.Tensor:
    return torch.cat(ranks.in_shares(lambda share: predict_logits(module, share), inputs))


def _validation_loss(model: Model, validation: TensorData, balanced: bool) -> float | None:
    if not len(validation.labels):
        return None
    labels = validation.labels.float()
    logits = _predict(model, validation.inputs)
    losses = binary_cross_entropy_with_logits(logits, labels, reduction="none")
    groups = [losses[labels == label] for label in labels.unique()] if balanced else [losses]
    return torch.stack([group.mean() for group in groups]).mean().item()
