"""The defaults: how large a model, how long a run and how much regularisation suit the data.

The constants for pictures come from cross-validation; see benchmarks/cross_validate.py.
"""

import math
from dataclasses import dataclass, replace

from catfast.data.augment import Augmentation
from catfast.errors import CatfastError
from catfast.models import KINDS, Architecture, Kind
from catfast.training.settings import Settings

DEFAULT_BACKBONE = "efficientnet_b0.ra_in1k"

_WARM_UP = 0.15
_LBFGS_ITERATIONS = 1000
_SGD_LR_FACTOR = 10
_AUGMENTATION = Augmentation(shift=0.1, turn=0.2, zoom=0.15, colour=0.3)


@dataclass(frozen=True)
class Recipe:
    """Every choice of one run."""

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

    def lr_at(self, share_done: float) -> float:
        if not self.annealed:
            return self.lr
        return self.lr * min(share_done / _WARM_UP, (1 - share_done) / (1 - _WARM_UP))


def check_choices(kind: Kind, shape: tuple[int, ...], settings: Settings) -> None:
    """Refuse a model that does not go with the data or with the settings."""
    if kind not in KINDS:
        raise CatfastError(f"--model must be one of {', '.join(KINDS)}, not {kind!r}.")
    if kind != "lr" and len(shape) == 1:
        raise CatfastError(f"The {kind} model needs pictures. For a table, use --model lr.")
    if kind == "cnn" and settings.optimizer == "lbfgs":
        raise CatfastError("lbfgs cannot train the cnn. Use --optimizer adam, or --model lr.")
    if kind == "cnn" and settings.batch_size == 1:
        raise CatfastError("The cnn's batch norm needs a --batch-size of 2 or more.")


def backbone_side(shape: tuple[int, ...]) -> int:
    """Pretrained networks learnt on pictures of 224 pixels, and do badly far below that."""
    return min(224, max(160, *shape[:2]) // 32 * 32)


def cnn_recipe(shape: tuple[int, ...], count: int, settings: Settings, mirror: bool) -> Recipe:
    halvings = int(math.log2(min(shape[:2])))
    pooled_blocks = max(0, min(4, halvings - 1), halvings - 2)
    narrowest = 16 if count < 10_000 else 32
    widths = tuple(narrowest * 2 ** min(block, 3) for block in range(max(4, pooled_blocks)))

    batch_size = min(count, settings.batch_size or (32 if count < 1000 else 64))
    # Past a few thousand small pictures, the run's time grows only as the root of the data's size.
    small_pictures = count * max(1, shape[0] * shape[1] / 32**2)
    passes = min(150, max(12, 8000 / math.sqrt(small_pictures)))
    # Pictures that repeat exactly are learnt by heart sooner.
    epochs = settings.epochs or math.ceil(passes if settings.augment else passes / 3)
    # Erasing pays only once the network has had time to learn pictures by heart.
    augmentation = replace(_AUGMENTATION, mirror=mirror, erase=0.4 if epochs >= 40 else 0.0)
    return Recipe(
        Architecture("cnn", shape, widths, pooled_blocks, mirror),
        settings.optimizer or "adam",
        epochs,
        batch_size,
        _lr(3e-3, settings),
        settings.seed,
        balanced=True,
        # Decay acts at every step, so a longer run needs less for the same total.
        weight_decay=min(1.0, 1500 * batch_size / (epochs * count)),
        label_smoothing=0.1,
        augmentation=augmentation if settings.augment else None,
    )


def pixel_recipe(shape: tuple[int, ...], count: int, settings: Settings, mirror: bool) -> Recipe:
    """Logistic regression on pictures. With Adam, the short run is what regularises."""
    pixels = math.prod(shape)
    optimizer = settings.optimizer or "adam"
    architecture = Architecture("lr", shape, mirror=mirror and optimizer != "lbfgs")
    recipe = _logistic_recipe(architecture, count, settings, optimizer, 3 / pixels)
    return replace(recipe, balanced=True, annealed=True, l2=pixels / 30)


def head_recipe(features: int, count: int, settings: Settings) -> Recipe:
    """Logistic regression on a backbone's features, centred and of mean square one."""
    architecture = Architecture("lr", (features,))
    optimizer = settings.optimizer or "lbfgs"
    recipe = _logistic_recipe(architecture, count, settings, optimizer, 1 / features)
    return replace(recipe, balanced=True, annealed=True, l2=features / 30)


def table_recipe(shape: tuple[int, ...], count: int, settings: Settings) -> Recipe:
    """Classes keep their shares, so that the probabilities are those of the table's rows."""
    optimizer = settings.optimizer or "lbfgs"
    return _logistic_recipe(Architecture("lr", shape), count, settings, optimizer, 0.03)


def _logistic_recipe(
    architecture: Architecture, count: int, settings: Settings, optimizer: str, adam_lr: float
) -> Recipe:
    if optimizer == "lbfgs":
        batch_size, epochs = count, _LBFGS_ITERATIONS
    else:
        batch_size = min(count, settings.batch_size or min(1024, max(64, count // 100)))
        epochs = max(10, math.ceil(500 / math.ceil(count / batch_size)))
    return Recipe(
        architecture,
        optimizer,
        settings.epochs or epochs,
        batch_size,
        _lr(adam_lr, settings),
        settings.seed,
        balanced=False,
        annealed=batch_size < count,
    )


def _lr(adam_lr: float, settings: Settings) -> float:
    return settings.lr or adam_lr * (_SGD_LR_FACTOR if settings.optimizer == "sgd" else 1)
