"""What the user may say about how data is read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from catfast.data.budget import Budget
from catfast.data.limits import MAX_IMAGE_SIDE
from catfast.errors import CatfastError, warn

if TYPE_CHECKING:
    from catfast.data.tables.coding import TablePreprocessing


@dataclass(frozen=True)
class ReadOptions:
    """Whatever is None is worked out from the data."""

    label: str | int | None = None
    """The label column's name or zero-based position."""
    encoding: str | None = None
    sheet: str | int | None = None
    header: bool | None = None
    decimal: str | None = None
    missing: tuple[str, ...] = ()
    """Further texts that stand for a missing value."""
    ignore: tuple[str, ...] = ()
    """Columns to leave out."""
    categorical: tuple[str, ...] = ()
    """Columns to read as categories, whatever they hold."""
    numeric: tuple[str, ...] = ()
    """Columns to keep as numbers, though they look like identifiers."""
    fitted: "TablePreprocessing | None" = None
    """What training made of its table. It tells the header, the sheet and the label apart."""
    image_size: tuple[int, int] | None = None
    """The height and width to which pictures are resized."""
    memory_budget: Budget = None  # type: ignore[assignment]
    """For pictures. None, a number of bytes or a text such as "2GB" is turned into one."""
    notify: Callable[[str], None] = warn

    def __post_init__(self) -> None:
        for name in ("missing", "ignore", "categorical", "numeric"):
            texts = getattr(self, name)
            texts = [texts] if isinstance(texts, str | int) else texts or ()
            object.__setattr__(self, name, tuple(map(str, texts)))
        if not isinstance(self.memory_budget, Budget):
            object.__setattr__(self, "memory_budget", Budget(self.memory_budget, self.notify))
        if self.decimal not in (None, ".", ","):
            raise CatfastError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        if self.image_size and not all(1 <= side <= MAX_IMAGE_SIDE for side in self.image_size):
            raise CatfastError(
                f"--image-size must be from 1 to {MAX_IMAGE_SIDE}, not {max(self.image_size)}."
            )
