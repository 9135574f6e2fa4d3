"""The record that stands for a kind of model, and finding it by its name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from catfast.data.protocol import input_kind, preprocessing_class
from catfast.errors import CatfastError
from catfast.models.architecture import KINDS, Architecture
from catfast.models.base import Model, TensorData
from catfast.models.recipe import Recipe
from catfast.models.settings import Settings
from catfast.options import one_of


@dataclass(frozen=True)
class ModelKind:
    network: Callable[[Architecture], Model]
    starts: Mapping[str, Callable[[TensorData, Settings], tuple[Model, Recipe]]]
    """For each kind of input that it takes: the untrained model and the recipe for some data."""
    is_default: bool = False
    """Whether it is trained when `--model` is not given."""
    is_linear: bool = False
    """Whether the part that is trained is a logistic regression, which L-BFGS can fit."""
    is_pretrained: bool = False
    """Whether it starts from published weights, which may fail to load and are in no checkpoint."""
    has_batch_norm: bool = False
    uses_bfloat16: bool = False
    """In training, on devices that have it."""
    photo_side: int | None = None
    """The size at which it would rather get photos."""
    own_settings: Mapping[str, Any] = field(default_factory=dict)
    """The defaults of the settings that no other kind uses."""


def kind_named(name: str) -> ModelKind:
    one_of(KINDS).check("model", name)
    return import_module(f"catfast.models.{name}").KIND


def build(architecture: Architecture) -> Model:
    """An untrained model, ready for `load_state_dict`. Never touches the network."""
    kind, shape = kind_named(architecture.kind), architecture.input_shape
    if input_kind(shape) not in kind.starts:
        raise ValueError(f"{architecture.kind} cannot take examples of shape {shape}")
    return kind.network(architecture)


def default_kinds(inputs: str) -> list[str]:
    return [n for n in KINDS if kind_named(n).is_default and inputs in kind_named(n).starts]


def check_settings(name: str, settings: Settings) -> None:
    kind = kind_named(name)
    if settings.optimizer == "lbfgs" and not kind.is_linear:
        raise CatfastError(f"lbfgs cannot train the {name}. Use --optimizer adam, or --model lr.")
    if settings.batch_size == 1 and kind.has_batch_norm:
        raise CatfastError(f"The {name}'s batch norm needs a --batch-size of 2 or more.")


def check_inputs(name: str, inputs: str) -> None:
    if inputs not in (taken := kind_named(name).starts):
        needed = " or ".join(preprocessing_class(each).noun for each in taken)
        raise CatfastError(
            f"The {name} model needs {needed}. For {preprocessing_class(inputs).noun}, use "
            f"--model {default_kinds(inputs)[0]}."
        )
