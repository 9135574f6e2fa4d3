"""Labelled examples as the readers return them, before any preprocessing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from catfast.data.pictures import Pictures
from catfast.data.text import Coded, words

if TYPE_CHECKING:
    from catfast.data.tables.table import Table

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


@dataclass(frozen=True)
class Skipped:
    """An input that could not be used."""

    name: str
    reason: str


@dataclass(frozen=True)
class Examples:
    source: str
    """Where they came from, for messages."""
    inputs: "Pictures | Table"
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


def report_skipped(skipped: Sequence[Skipped], notify: Callable[[str], None]) -> None:
    for item in skipped[:_MOST_LISTED]:
        notify(f"Skipped {item.name}: {item.reason}.")
    if len(skipped) > _MOST_LISTED:
        notify(f"Skipped {len(skipped) - _MOST_LISTED:,} more; the JSON results list them all.")
