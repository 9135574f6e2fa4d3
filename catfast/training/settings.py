"""What the user may choose about training. Imports no torch."""

from dataclasses import dataclass

from catfast.errors import CatfastError

OPTIMIZERS = ("adam", "sgd", "lbfgs")

_LARGEST_LR = 1e30  # float32 must hold it


@dataclass(frozen=True)
class Settings:
    """Whatever is None, the recipe chooses to fit the model and the data."""

    epochs: int | None = None
    """Passes over the training data; for lbfgs, the most iterations."""
    batch_size: int | None = None
    lr: float | None = None
    """The peak learning rate."""
    optimizer: str | None = None
    seed: int = 0
    augment: bool = True
    """Whether pictures may be mirrored, turned, moved and recoloured."""
    backbone: str | None = None
    """For the pretrained model: a timm name, or a folder."""

    def __post_init__(self) -> None:
        for option, count in (("--epochs", self.epochs), ("--batch-size", self.batch_size)):
            if count is not None and (not isinstance(count, int) or count < 1):
                raise CatfastError(f"{option} must be a whole number from 1 up, not {count!r}.")
        if self.lr is not None and not 0 < self.lr <= _LARGEST_LR:
            raise CatfastError(
                f"--lr must be above 0 and at most {_LARGEST_LR:g}, not {self.lr!r}."
            )
        if self.optimizer not in (None, *OPTIMIZERS):
            raise CatfastError(
                f"--optimizer must be one of {', '.join(OPTIMIZERS)}, not {self.optimizer!r}."
            )
        if not isinstance(self.seed, int) or not 0 <= self.seed < 2**32:
            raise CatfastError(
                f"--seed must be a whole number from 0 to {2**32 - 1}, not {self.seed!r}."
            )
