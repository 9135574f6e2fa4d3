"""Checks of a run's options that need no data, so that they come first."""

from collections.abc import Sequence
from typing import cast

from catfast.errors import CatfastError
from catfast.models import Kind
from catfast.training.recipe import check_choices
from catfast.training.settings import Settings

_ANY_PICTURE = (64, 64, 3)


def check_kinds(model: str | Sequence[str] | None, settings: Settings) -> list[Kind]:
    names = [model] if isinstance(model, str) else list(dict.fromkeys(model or ()))
    for name in names:
        check_choices(cast(Kind, name), _ANY_PICTURE, settings)
    if "pretrained" not in names and settings.backbone is not None:
        raise CatfastError("--backbone is for the pretrained model. Add --model pretrained.")
    return cast(list[Kind], names)


def check_goal(precision: float | None, recall: float | None) -> tuple[str, float] | None:
    if precision is not None and recall is not None:
        raise CatfastError("One threshold cannot fix both --precision and --recall. Give one.")
    for measure, wanted in (("precision", precision), ("recall", recall)):
        if wanted is not None:
            if not 0 < wanted <= 1:
                raise CatfastError(f"--{measure} must be above 0 and at most 1, not {wanted}.")
            return measure, wanted
    return None


def check_shares(**shares: float) -> dict[str, float]:
    for part, share in shares.items():
        if not 0 <= share < 1:
            raise CatfastError(f"--{part}-size must be a share from 0 to below 1, not {share}.")
    return shares
