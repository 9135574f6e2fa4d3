"""The defaults: how large a model, how long a run and how much regularisation suit the data."""

import math
from dataclasses import dataclass, replace

from catfast.data.augment import Augmentation
from catfast.errors import CatfastError
from catfast.models import KINDS, Architecture, Kind
from catfast.training.settings import Settings


@dataclass(frozen=True)
class Recipe:
    """Every choice of one run."""

    architecture: Architecture
    optimizer: str
    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    seed: int
    augmentation: Augmentation | None = None
    balanced: bool = False
    """Whether the two classes count equally, whatever their sizes."""
    annealed: bool = True
    """Whether the learning rate rises and falls. Exact gradients have no noise to settle."""

    def steps_an_epoch(self, count: int) -> int:
        return math.ceil(count / self.batch_size)

    def lr_at(self, share_done: float) -> float:
        if not self.annealed:
            return self.lr
        return self.lr * min(share_done / _WARM_UP, (1 - share_done) / (1 - _WARM_UP))


_WARM_UP = 0.15


def choose_recipe(kind: Kind, shape: tuple[int, ...], count: int, settings: Settings) -> Recipe:
    """The recipe for `count` examples of this shape, with whatever the user has set."""
    if kind not in KINDS:
        raise CatfastError(f"--model must be one of {', '.join(KINDS)}, not {kind!r}.")
    is_image = len(shape) == 3
    if kind != "lr" and not is_image:
        raise CatfastError(f"The {kind} model needs pictures. For a table, use --model lr.")
    batch_size = min(count, settings.batch_size or 32)
    architecture = Architecture("lr", shape)
    if kind == "cnn":
        pooled = min(4, max(0, int(math.log2(min(shape[:2]))) - 1))
        architecture = Architecture("cnn", shape, (16, 32, 64, 128), pooled, settings.augment)
    recipe = Recipe(
        architecture,
        optimizer=settings.optimizer or "adam",
        epochs=settings.epochs or math.ceil(300 / math.ceil(count / batch_size)),
        batch_size=batch_size,
        lr=settings.lr or (3e-4 if is_image and kind == "lr" else 3e-3),
        weight_decay=0.3,
        seed=settings.seed,
        balanced=is_image,
        annealed=is_image or batch_size < count,
    )
    if kind == "cnn" and settings.augment:
        recipe = replace(recipe, augmentation=Augmentation(True, 0.1, 0.2, 0.15, 0.0, 0.3))
    return recipe
