"""The options of `fit` and of the train command."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

from catfast.data.options import ColumnOptions, FileOptions, PictureOptions
from catfast.errors import CatfastError
from catfast.inference.options import Device
from catfast.models import KINDS
from catfast.models.settings import Settings
from catfast.options import Option, Options, Rule, flag, one_of
from catfast.training.observer import Observer

NEW_FOLDER = object()
"""As `out`: a new folder under runs/."""

_GOAL = Rule("above 0 and at most 1", lambda wanted: 0 < wanted <= 1)
_COST = Rule("a number above 0", lambda cost: 0 < cost < math.inf)
_FOLDS = Rule("a whole number from 2 up", lambda count: isinstance(count, int) and count > 1)
_SHARE = Rule("a share from 0 to below 1", lambda share: 0 <= share < 1)


@dataclass(frozen=True, kw_only=True)
class ScoringOptions(Options):
    """What is held out, and what the threshold is chosen for."""

    precision: Annotated[
        float | None, Option("P", "Choose the threshold for this precision.", _GOAL, compared=True)
    ] = None
    recall: Annotated[
        float | None, Option("R", "Choose the threshold for this recall.", _GOAL, compared=True)
    ] = None
    miss_cost: Annotated[
        float | None,
        Option(
            "X", "Set the threshold for a miss that costs X false alarms.", _COST, compared=True
        ),
    ] = None
    folds: Annotated[
        int | None,
        Option("K", "Cross-validate in K folds before the final training.", _FOLDS, compared=True),
    ] = None
    test_size: Annotated[float, Option("SHARE", "How much to hold out for testing.", _SHARE)] = 0.2
    validation_size: Annotated[
        float | None,
        Option(
            "SHARE",
            "How much of the rest to hold out for validation. [default: 0.1; 0.2 with --precision "
            "or --recall]",
            _SHARE,
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [flag(name) for name in ("precision", "recall", "miss_cost") if getattr(self, name)]
        if len(given) > 1:
            raise CatfastError(f"One threshold cannot suit {' and '.join(given)}. Give one.")

    @property
    def goal(self) -> tuple[str, float] | None:
        if self.precision:
            return "precision", self.precision
        return ("recall", self.recall) if self.recall else None

    @property
    def tunes_threshold(self) -> bool:
        return bool(self.goal or self.miss_cost)

    @property
    def shares(self) -> dict[str, float]:
        usual = 0.2 if self.goal else 0.1
        validation = usual if self.validation_size is None else self.validation_size
        return {"test": self.test_size, "validation": validation}


_DATA = (
    "A folder of class folders, a table, an HDF5 or npz file, catvnoncat (which is downloaded), or "
    "demo (pictures that catfast draws)."
)
_MODEL = "Repeat it to compare models. [default: lr and cnn; for tables, lr and mlp]"
_POSITIVE = "The positive class. Any others together are the negative."
_OUT = "Where to write the results. [default: a new folder in runs/]"


@dataclass(frozen=True)
class FitOptions(Settings, PictureOptions, ScoringOptions, FileOptions, ColumnOptions):
    data: Annotated[Any, Option("SOURCE", _DATA, parse=str)] = "demo"
    model: Annotated[
        Sequence[str] | None, Option("|".join(KINDS), _MODEL, one_of(KINDS), repeatable=True)
    ] = None
    _: KW_ONLY
    test_data: Annotated[
        Any, Option("SOURCE", "Data to score on. [default: a part is held out]", parse=str)
    ] = None
    positive: Annotated[object, Option("CLASS", _POSITIVE, parse=str)] = None
    device: Device = "auto"
    out: Annotated[Any, Option("DIR", _OUT, parse=Path)] = None
    overwrite: Annotated[bool, Option(None, "Replace an earlier run.")] = False
    resume: Annotated[
        bool, Option(None, "Go on with a run that was stopped; keep its options.")
    ] = False
    distributed: bool = False
    observer: Observer | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resume and self.out is None:
            raise CatfastError("To resume, name the run's folder with `out`.")
