"""A frozen timm backbone under a logistic head."""

import json
import re
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from catfast.data.protocol import IMAGE
from catfast.errors import CatfastError, is_out_of_memory, listing
from catfast.models.architecture import Architecture
from catfast.models.base import Block, Model, Optimize, Predict, TensorData
from catfast.models.kinds import ModelKind
from catfast.models.lr import Logistic, logistic_recipe
from catfast.models.recipe import Recipe
from catfast.models.settings import Settings

DEFAULT_BACKBONE = "efficientnet_b0.ra_in1k"
_EXPLAINED_STRIDE = 8
_HARMLESS_ARGUMENT = re.compile(r"num_classes|global_pool|(dynamic_)?img_size|\w*drop\w*_rate")
"""Of those that timm saves: with the same weights, the usual network gives features as good."""


class Backbone(Block):
    """Maps uint8 pictures to a pretrained network's features."""

    pixel_mean: Tensor
    pixel_deviation: Tensor

    def __init__(self, name: str, side: int) -> None:
        super().__init__()
        timm = _import_timm()
        # The name may come from a saved model: it must not send timm to a hub or a folder.
        if name not in timm.list_pretrained() and name not in timm.list_models():
            raise CatfastError(
                f"timm {timm.__version__} has no backbone called {name!r}. "
                "Check the name against timm.list_pretrained(), or upgrade timm."
            )
        self.side, self.values_an_example = side, 3 * side**2
        self.network = timm.create_model(name, **_network_options(name, side))
        for parameter in self.network.requires_grad_(False).eval().parameters():
            if parameter.ndim == 4:  # `Module.to` would fail on those of five dimensions.
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
        self.title = f"{self.network.pretrained_cfg['architecture']} (frozen)"
        self.register_buffer("pixel_mean", torch.zeros(3, 1, 1))
        self.register_buffer("pixel_deviation", torch.ones(3, 1, 1))

    def train(self, mode: bool = True) -> "Backbone":
        """Frozen means that batch norm's statistics stay as they are too."""
        return super().train(False)

    def forward(self, inputs: Tensor) -> Tensor:
        pixels = nn.functional.interpolate(
            inputs.permute(0, 3, 1, 2).float(),
            (self.side, self.side),
            mode="bilinear",
            antialias=max(inputs.shape[1:3]) > self.side,
        )
        # Broadcasting turns grey into colour.
        return self.network((pixels - self.pixel_mean) / self.pixel_deviation)


class Pretrained(Model):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        name, side = architecture.backbone, architecture.backbone_side
        if name is None or side is None or side < 1:
            raise ValueError(f"a pretrained model needs a backbone and its side: {architecture}")
        self.backbone = Backbone(name, side)
        self.head = Logistic(Architecture("lr", (self.backbone.network.head_hidden_size,)))

    def logits(self, inputs: Tensor) -> Tensor:
        return self.head(self.backbone(inputs))

    def evidence(self, inputs: Tensor, signs: Tensor) -> Tensor:
        """A middle map times its gradient: the pixels are too noisy, and the last map too vague."""
        network, maps = self.backbone.network, list[Tensor]()
        stages = getattr(network, "feature_info", ())
        names = [stage["module"] for stage in stages if stage["reduction"] == _EXPLAINED_STRIDE]
        if len(names) != 1 or names[0] not in dict(network.named_modules()):
            return super().evidence(inputs, signs)  # A plain transformer has no such stage.

        def watch(module: nn.Module, arguments: Any, output: Tensor) -> Tensor:
            maps.append(output.requires_grad_())
            return output.clone()  # The next layer may work in place.

        with network.get_submodule(names[0]).register_forward_hook(watch):
            logits = self.logits(inputs)
        if not maps or maps[0].ndim != 4:
            return super().evidence(inputs, signs)
        grid, gradient = maps[0], torch.autograd.grad(logits.sum(), maps[0])[0]
        if getattr(network, "output_fmt", None) != "NHWC":
            grid, gradient = grid.permute(0, 2, 3, 1), gradient.permute(0, 2, 3, 1)
        return ((grid - grid.mean((1, 2), keepdim=True)) * gradient).abs()

    def fit[T](
        self, train: TensorData, validation: TensorData, optimize: Optimize[T], predict: Predict
    ) -> T:
        """Compute the backbone's features once, and fit the head on them as on a table."""
        features = predict(self.backbone, train.inputs)
        centre = features.mean(0)
        spread = features.sub_(centre).std().item() or 1.0
        if len(validation.labels):
            held_out = predict(self.backbone, validation.inputs)
            validation = TensorData((held_out - centre) / spread, validation.labels)
        history = optimize(self.head, TensorData(features.div_(spread), train.labels), validation)
        self.head.absorb_scaling(centre, spread)
        return history


def load_pretrained(source: str, input_shape: tuple[int, ...], side: int) -> Pretrained:
    """Make a model from the backbone with this timm name, or in this folder.

    A backbone that cannot take pictures of this side gets the size that it was trained on.
    """
    try:
        name, address, own_side = source, source, None
        if Path(source).is_dir():
            (name, own_side), address = _read_config(Path(source)), f"local-dir:{source}"
        architecture = Architecture("pretrained", input_shape, backbone=name, backbone_side=side)
        try:
            return _load(architecture, address)
        except (AssertionError, RuntimeError, ValueError):  # How timm's networks refuse a size.
            own_side = own_side or _import_timm().get_pretrained_cfg(name).input_size[-1]
            return _load(replace(architecture, backbone_side=own_side), address)
    except Exception as error:  # timm, the hub's client and safetensors share no base class
        if isinstance(error, CatfastError) or is_out_of_memory(error):
            raise
        cause = str(error).strip().partition("\n")[0].rstrip(".:") or type(error).__name__
        raise CatfastError(
            f"Cannot load the backbone {source}: {cause}. "
            "Pass --backbone a timm name, which is downloaded once, "
            "or a folder that holds config.json and model.safetensors."
        ) from error


def _load(architecture: Architecture, address: str) -> Pretrained:
    model = Pretrained(architecture)
    backbone = model.backbone
    backbone(torch.zeros(1, *architecture.input_shape))  # Some refuse a size only when they run.
    options = _network_options(str(architecture.backbone), backbone.side)
    published = _import_timm().create_model(address, pretrained=True, **options)
    backbone.network.load_state_dict(published.state_dict())
    statistics = published.pretrained_cfg
    backbone.pixel_mean.copy_(255 * torch.tensor(statistics["mean"]).view(3, 1, 1))
    backbone.pixel_deviation.copy_(255 * torch.tensor(statistics["std"]).view(3, 1, 1))
    return model


def _read_config(folder: Path) -> tuple[str, int | None]:
    """The network's name, and the side that it was saved for if the folder gives one."""
    config = json.loads((folder / "config.json").read_bytes())
    arguments = config.get("model_args") or {}
    # A saved model names its backbone and passes it no arguments, which could be anything.
    if altered := [key for key in arguments if not _HARMLESS_ARGUMENT.fullmatch(key)]:
        raise ValueError(f"its config.json alters the network with model_args {listing(altered)}")
    size = arguments.get("img_size")
    return config["architecture"], max(size) if isinstance(size, list) else size


def _network_options(name: str, side: int) -> dict[str, Any]:
    is_sized = _import_timm().get_pretrained_cfg(name).fixed_input_size
    return {"num_classes": 0, "img_size": side if is_sized else None}


def _import_timm() -> ModuleType:
    try:
        import timm
    except ImportError as error:
        raise CatfastError(
            "The pretrained model needs timm. Install it with: pip install 'catfast[pretrained]'"
        ) from error
    return timm


def _start(train: TensorData, settings: Settings) -> tuple[Model, Recipe]:
    # Pretrained networks learnt on pictures of 224 pixels, and do badly far below that.
    side = min(224, max(160, *train.input_shape[:2]) // 32 * 32)
    model = load_pretrained(str(settings.backbone), train.input_shape, side)
    (features,), optimizer = model.head.input_shape, settings.optimizer or "lbfgs"
    # The features are centred and of mean square one.
    recipe = logistic_recipe(
        model.head.architecture, len(train.labels), settings, optimizer, 1 / features
    )
    return model, replace(recipe, balanced=True, annealed=True, l2=features / 30)


KIND = ModelKind(
    Pretrained,
    {IMAGE: _start},
    is_linear=True,
    is_pretrained=True,
    photo_side=224,
    own_settings={"backbone": DEFAULT_BACKBONE},
)
