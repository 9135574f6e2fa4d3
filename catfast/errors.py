"""The exception and the warning that catfast addresses to its users."""

import warnings
from collections.abc import Iterable


class CatfastError(Exception):
    """A mistake that the user can put right. The message names the file, cause and remedy."""


class CatfastWarning(UserWarning):
    """Something the user should know about a run that went on, such as a column left out."""


def warn(message: str) -> None:
    """Where notices go when nobody asks for them."""
    warnings.warn(message, CatfastWarning, stacklevel=2)


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(str(name)[:60]) for name in names]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more
