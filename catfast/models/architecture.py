"""The description of a model that is saved beside its weights."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

Kind = Literal["lr", "cnn", "pretrained"]
KINDS: tuple[Kind, ...] = get_args(Kind)


@dataclass(frozen=True)
class Architecture:
    """All that `build` needs. Saved models hold these fields, so none may change its meaning."""

    kind: Kind
    input_shape: tuple[int, ...]
    """One example: (height, width, channels) or (features,)."""
    widths: tuple[int, ...] = ()
    """The CNN's channels, block by block."""
    pooled_blocks: int = 0
    """How many of those blocks, from the first, halve the picture."""
    mirror: bool = False
    """Whether a picture and its mirror image get the same logit."""
    backbone: str | None = None
    """The name of a model in timm's registry."""
    backbone_side: int | None = None
    """The side of the square to which pictures are resized for the backbone."""

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"the kind of model must be one of {KINDS}, not {self.kind!r}")
        if not all(_is_size(size) for size in (*self.input_shape, *self.widths)):
            raise ValueError(f"sizes must be positive whole numbers: {self}")
        is_image = len(self.input_shape) == 3 and self.input_shape[2] in (1, 3)
        if not is_image and (self.kind, len(self.input_shape)) != ("lr", 1):
            raise ValueError(f"{self.kind} cannot take examples of shape {self.input_shape}")
        if self.kind == "cnn" and not (
            self.widths
            and self.pooled_blocks in range(len(self.widths) + 1)
            and min(self.input_shape[:2]) >= 2**self.pooled_blocks
        ):
            raise ValueError(f"the blocks do not fit the pictures: {self}")
        if self.kind == "pretrained" and not (
            isinstance(self.backbone, str) and _is_size(self.backbone_side)
        ):
            raise ValueError(f"a pretrained model needs a backbone and its side: {self}")

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Architecture":
        """Undo `to_dict`, also after a trip through JSON. Raises ValueError if it is malformed."""
        try:
            restored: dict[str, Any] = {
                name: tuple(value) if isinstance(value, list) else value
                for name, value in dict(fields).items()
            }
            return cls(**restored)
        except TypeError as error:
            raise ValueError(f"not an architecture: {error}") from error


def _is_size(value: object) -> bool:
    return type(value) is int and value > 0
