"""What the user may choose about one model's training."""

from dataclasses import dataclass
from typing import Annotated

from catfast.options import Option, Options, Rule, one_of

_OPTIMIZERS = ("adam", "sgd", "lbfgs")
_COUNT = Rule("a whole number from 1 up", lambda n: isinstance(n, int) and n > 0)
_RATE = Rule("above 0 and at most 1e+30", lambda lr: 0 < lr <= 1e30)  # float32 must hold it
_SEED = Rule(
    f"a whole number from 0 to {2**32 - 1}", lambda n: isinstance(n, int) and 0 <= n < 2**32
)


def _setting(metavar: str | None, help: str, rule: Rule | None = None) -> Option:
    return Option(metavar, help, rule, compared=True)


@dataclass(frozen=True, kw_only=True)
class Settings(Options):
    """Whatever is None, the recipe chooses to fit the model and the data."""

    epochs: Annotated[int | None, _setting("N", "Passes over the data.", _COUNT)] = None
    batch_size: Annotated[int | None, _setting("N", "Examples a step.", _COUNT)] = None
    lr: Annotated[float | None, _setting("X", "The peak learning rate.", _RATE)] = None
    optimizer: Annotated[
        str | None,
        _setting(
            "|".join(_OPTIMIZERS), "[default: adam; for a table's lr, lbfgs]", one_of(_OPTIMIZERS)
        ),
    ] = None
    seed: Annotated[int, _setting("N", "Fixes the split and the weights.", _SEED)] = 0
    augment: Annotated[
        bool, _setting(None, "Whether training may mirror, move and recolour pictures.")
    ] = True
    backbone: Annotated[
        str | None, _setting("NAME", "For pretrained: a timm name or a folder.")
    ] = None
