"""What the user may say about how data is read. Whatever is None is worked out from the data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Annotated, Any

from catfast.data.limits import MAX_IMAGE_SIDE
from catfast.errors import OnNotice, notice_as_warning
from catfast.options import Option, Options, Rule

if TYPE_CHECKING:
    from catfast.data.budget import Budget
    from catfast.data.protocol import Preprocessing


def in_bytes(size: Any) -> float | None:
    """From a number, or a text such as "2GB"; None if it is neither."""
    if isinstance(size, Real):
        return float(size) if float(size) >= 0 else None
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([kmgt])(i?)b?", str(size).strip().lower())
    if not match:
        return None
    return float(match[1]) * (1024 if match[3] else 1000) ** (1 + "kmgt".index(match[2]))


_SIDE = Rule(f"from 1 to {MAX_IMAGE_SIDE}", lambda side: 1 <= side <= MAX_IMAGE_SIDE)
_SIZE = Rule("a size such as 500MB or 8GB", lambda size: in_bytes(size) is not None)
_MARK = Rule("'.' or ','", lambda mark: mark in (".", ","))
_BUDGET = (
    "The memory that pictures may take, such as 2GB; more of them stream from disk. "
    "[default: half the computer's]"
)
_PLACE = "by name or zero-based position."
_GROUP = "Rows or listed photos that agree in it, such as a patient's, stay together in splits."
_TIME = "Test on the latest rows or listed photos, and validate on those just before."


@dataclass(frozen=True, kw_only=True)
class PictureOptions(Options):
    image_size: Annotated[
        int | None,
        Option("N", "Resize pictures to N x N. [default: at most 128 for photos]", _SIDE),
    ] = None
    memory_budget: Annotated[float | str | None, Option("SIZE", _BUDGET, _SIZE, str)] = None


def _repeatable(metavar: str, help: str) -> Option:
    return Option(metavar, f"Tables: {help}. Repeatable.", repeatable=True)


@dataclass(frozen=True, kw_only=True)
class FileOptions(Options):
    """How a table is written. Every command that reads one takes these."""

    encoding: Annotated[
        str | None, Option("NAME", "Tables: the text encoding. [default: utf-8]")
    ] = None
    sheet: Annotated[
        str | int | None, Option("NAME", f"Tables: the sheet, {_PLACE}", parse=str)
    ] = None
    header: Annotated[bool | None, Option(None, "Tables: whether a row names the columns.")] = None
    decimal: Annotated[
        str | None, Option(".|,", "Tables: the decimal mark, where it is in doubt.", _MARK)
    ] = None
    missing: Annotated[
        Sequence[str], _repeatable("TEXT", "a text that stands for a missing value")
    ] = ()


@dataclass(frozen=True, kw_only=True)
class ColumnOptions(Options):
    """What training makes of a table's columns."""

    label: Annotated[
        str | int | None, Option("COLUMN", f"Tables: the answer's column, {_PLACE}", parse=str)
    ] = None
    ignore: Annotated[Sequence[str | int], _repeatable("COLUMN", "leave out")] = ()
    categorical: Annotated[Sequence[str | int], _repeatable("COLUMN", "read as categories")] = ()
    numeric: Annotated[Sequence[str | int], _repeatable("COLUMN", "keep as numbers")] = ()
    text: Annotated[Sequence[str | int], _repeatable("COLUMN", "read as free text")] = ()
    group: Annotated[str | int | None, Option("COLUMN", _GROUP, parse=str, compared=True)] = None
    time: Annotated[str | int | None, Option("COLUMN", _TIME, parse=str, compared=True)] = None


@dataclass(frozen=True, kw_only=True)
class ReadOptions(PictureOptions, FileOptions, ColumnOptions):
    """Those options, and what else the readers of one run share."""

    notice: OnNotice = notice_as_warning
    budget: "Budget" = None  # type: ignore[assignment]
    """By default, made from `memory_budget`."""
    fitted: "Preprocessing | None" = None
    """That of the model which the data is for, once it is settled."""
    resumed_side: int | None = None
    """At which the run that is being resumed read its photos."""

    def __post_init__(self) -> None:
        from catfast.data.budget import Budget

        super().__post_init__()
        budget = self.budget or Budget(in_bytes(self.memory_budget), self.notice)
        object.__setattr__(self, "budget", budget)

    def fitted_to(self, input_kind: str) -> Any:
        return self.fitted if self.fitted and self.fitted.input_kind == input_kind else None
