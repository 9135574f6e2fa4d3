"""Labelled examples as the readers return them, before any preprocessing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from catfast.data.text import Coded, words
from catfast.errors import CatfastError, OnNotice
from catfast.schema import Schema, Stored

PARTS = ("train", "validation", "test")
_MOST_LISTED = 10
_PART_WORDS = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
}


class UnlabelledError(CatfastError):
    """The data can be predicted, but not scored."""


@dataclass(frozen=True)
class Skipped(Stored):
    """An input that could not be used."""

    name: str
    reason: str

    schema = Schema(name=str, reason=str)

    def __str__(self) -> str:
        return f"Skipped {self.name}: {self.reason}."


class Inputs(Protocol):
    """Pictures, or rows of a table."""

    input_kind: ClassVar[str]

    def __len__(self) -> int: ...

    def take(self, rows: np.ndarray) -> Any: ...


@dataclass(frozen=True)
class Examples[Kind: Inputs]:
    source: str
    """Where they came from, for messages."""
    inputs: Kind
    labels: Coded
    skipped: tuple[Skipped, ...] = ()
    label_column: str | None = None

    def __len__(self) -> int:
        return len(self.labels.codes)

    def take(self, rows: np.ndarray) -> "Examples":
        return replace(
            self, inputs=self.inputs.take(rows), labels=self.labels.take(rows), skipped=()
        )


def part_named(name: str) -> str | None:
    """Which of PARTS a file, a folder or a key is named after, if any."""
    stems = (word.removesuffix("set").rstrip("0123456789") for word in words(name))
    parts = {_PART_WORDS[stem] for stem in stems if stem in _PART_WORDS}
    return parts.pop() if len(parts) == 1 else None


def report_skipped(skipped: Sequence[Skipped], notice: OnNotice) -> None:
    for item in skipped[:_MOST_LISTED]:
        notice(str(item))
    if len(skipped) > _MOST_LISTED:
        notice(f"Skipped {len(skipped) - _MOST_LISTED:,} more; the JSON results list them all.")
