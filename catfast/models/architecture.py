"""The description of a model that is saved beside its weights. Imports no torch."""

from dataclasses import dataclass

from catfast.schema import Schema, Stored

KINDS = ("lr", "mlp", "cnn", "pretrained")
"""Each is a module of this package, whose `KIND` is a `ModelKind`. The simplest comes first."""


@dataclass(frozen=True)
class Architecture(Stored):
    """All that `build` needs. Saved models hold these fields, so none may change its meaning."""

    kind: str
    input_shape: tuple[int, ...]
    """One example: (height, width, channels) or (features,)."""
    widths: tuple[int, ...] = ()
    """The CNN's channels, block by block; the mlp's members, curves and hidden layers' units; or
    how many of its columns `lr` bends, if any."""
    pooled_blocks: int = 0
    """How many of those blocks, from the first, halve the picture."""
    mirror: bool = False
    """Whether a picture and its mirror image get the same logit."""
    backbone: str | None = None
    """The name of a model in timm's registry."""
    backbone_side: int | None = None
    """The side of the square to which pictures are resized for the backbone."""

    schema = Schema(kind=str, input_shape=tuple[int, ...], widths=tuple[int, ...])
    schema.update(pooled_blocks=int, mirror=bool, backbone=str | None, backbone_side=int | None)

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"the kind of model must be one of {KINDS}, not {self.kind!r}")
        if not all(type(size) is int and size > 0 for size in (*self.input_shape, *self.widths)):
            raise ValueError(f"sizes must be positive whole numbers: {self}")
