"""A frozen timm backbone under a logistic head."""

import json
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from catfast.errors import CatfastError
from catfast.models.architecture import Architecture
from catfast.models.base import Model
from catfast.models.logistic import Logistic


class Backbone(nn.Module):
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
        self.side = side
        self.network = timm.create_model(name, **_network_options(name, side))
        self.network.requires_grad_(False).eval().to(memory_format=torch.channels_last)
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
    """The trainer fits only `head`, on features that it computes once."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        assert architecture.backbone is not None
        assert architecture.backbone_side is not None
        self.input_shape = architecture.input_shape
        self.backbone = Backbone(architecture.backbone, architecture.backbone_side)
        self.head = Logistic((self.backbone.network.head_hidden_size,))

    def logits(self, inputs: Tensor) -> Tensor:
        return self.head(self.backbone(inputs))


def load_pretrained(
    source: str, input_shape: tuple[int, ...], side: int
) -> tuple[Architecture, Pretrained]:
    """Make a model from the backbone with this timm name, or in this folder."""
    timm = _import_timm()
    try:
        if Path(source).is_dir():
            name, address = _name_in_folder(Path(source)), f"local-dir:{source}"
        else:
            name = address = source
        architecture = Architecture("pretrained", input_shape, backbone=name, backbone_side=side)
        model = Pretrained(architecture)
        published = timm.create_model(address, pretrained=True, **_network_options(name, side))
        model.backbone.network.load_state_dict(published.state_dict())
    except CatfastError:
        raise
    except Exception as error:  # timm, the hub's client and safetensors share no base class
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise CatfastError(
            f"Cannot load the backbone {source}: {cause}. "
            "Pass --backbone a timm name, which is downloaded once, "
            "or a folder that holds config.json and model.safetensors."
        ) from error
    statistics = published.pretrained_cfg
    model.backbone.pixel_mean.copy_(255 * torch.tensor(statistics["mean"]).view(3, 1, 1))
    model.backbone.pixel_deviation.copy_(255 * torch.tensor(statistics["std"]).view(3, 1, 1))
    return architecture, model


def _name_in_folder(folder: Path) -> str:
    config = json.loads((folder / "config.json").read_bytes())
    if config.get("model_args"):
        # A saved model names its backbone and passes it no arguments, which could be anything.
        raise ValueError("its config.json alters the network through model_args")
    return config["architecture"]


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
