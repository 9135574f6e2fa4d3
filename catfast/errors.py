"""The exception and the warning that catfast addresses to its users."""

import re
import warnings
from collections.abc import Callable, Iterable

OnNotice = Callable[[str], None]
"""Takes a notice: something that the user should know about work that goes on."""

# torch, HDF5, Pillow, threads and the loader of libraries have no exception type for it.
_NO_MEMORY = re.compile(
    "out of memory|allocate memory|memory allocation failed|bad_alloc|can't start new thread"
    "|failed to launch worker thread|failed to map segment",
    re.IGNORECASE,
)


class CatfastError(Exception):
    """A mistake that the user can put right. The message names the file, cause and remedy."""


class UnknownOptionError(CatfastError, TypeError):
    """A TypeError too, as for any function that is given a keyword it does not have."""


class CatfastWarning(UserWarning):
    """A notice, such as of a column left out, that nobody asked to be given."""


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


def notice_as_warning(message: str) -> None:
    warnings.warn(message, CatfastWarning, stacklevel=2)


def once_each(notice: OnNotice, said: list[str] | None = None, most: int | None = None) -> OnNotice:
    """Passes on no notice twice, and collects them in `said`."""
    said = [] if said is None else said

    def notice_once(message: str) -> None:
        if message not in said and len(said) != most:
            said.append(message)
            notice(message)

    return notice_once


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(str(name)[:60]) for name in names]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more
