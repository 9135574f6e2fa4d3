"""Every choice of one model's training. Each kind of model makes its own from the data."""

from dataclasses import dataclass

from catfast.models.architecture import Architecture
from catfast.models.settings import Settings
from catfast.schema import Schema, Stored

_WARM_UP = 0.15
_SGD_LR_FACTOR = 10


@dataclass(frozen=True)
class Augmentation(Stored):
    """The largest change of each kind. Zero is no change."""

    mirror: bool = False
    """Whether half of the pictures are flipped left to right."""
    shift: float = 0.0
    """As a share of the picture's side."""
    turn: float = 0.0
    """In radians."""
    zoom: float = 0.0
    """The logarithm of the factor, in or out."""
    colour: float = 0.0
    """The relative change of contrast, of brightness and of saturation."""
    erase: float = 0.0
    """The side of a grey patch put anywhere on the picture, as a share of the picture's side."""

    schema = Schema(mirror=bool, shift=float, turn=float, zoom=float, colour=float, erase=float)


@dataclass(frozen=True)
class Recipe(Stored):
    architecture: Architecture
    optimizer: str
    epochs: int
    batch_size: int
    lr: float
    seed: int
    balanced: bool
    """Whether the two classes count equally, whatever their sizes."""
    annealed: bool = True
    """Whether the learning rate rises and falls. Exact gradients have no noise to settle."""
    weight_decay: float = 0.0
    """Adam's, decoupled."""
    l2: float = 1.0
    """L-BFGS's penalty on the weights: scikit-learn's 1 / C."""
    label_smoothing: float = 0.0
    augmentation: Augmentation | None = None

    schema = Schema(
        architecture=Architecture, optimizer=str, epochs=int, batch_size=int, lr=float, seed=int
    )
    schema.update(balanced=bool, annealed=bool, weight_decay=float, l2=float)
    schema.update(label_smoothing=float, augmentation=Augmentation | None)

    def lr_at(self, share_done: float) -> float:
        if not self.annealed:
            return self.lr
        return self.lr * min(share_done / _WARM_UP, (1 - share_done) / (1 - _WARM_UP))


def peak_lr(adam_lr: float, settings: Settings) -> float:
    return settings.lr or adam_lr * (_SGD_LR_FACTOR if settings.optimizer == "sgd" else 1)
