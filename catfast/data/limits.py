"""The largest inputs that catfast accepts. docs/data.md states them."""

import os

from catfast.errors import CatfastError

MAX_PHOTO_PIXELS = 80_000_000
MAX_IMAGE_SIDE = 1024
"""Of the pictures that a model sees. Photos are reduced to the model's size as they are read."""
MAX_COLUMNS = 20_000
MAX_CATEGORIES = 1_000
MAX_FEATURES = 50_000


def require_memory(size: int, what: str, remedy: str) -> None:
    """Refuse data that would fill half the memory: splitting it makes a second copy."""
    if not hasattr(os, "sysconf"):
        return
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if 2 * size > memory:
        raise CatfastError(
            f"{what} would take {size / 1e9:,.1f} GB, more than half of this computer's "
            f"{memory / 1e9:,.1f} GB of memory. {remedy}"
        )
