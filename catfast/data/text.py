"""When two spellings of a label, a category or a column name mean the same."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_WHOLE_WITH_COMMA = re.compile(r"([+-]?\d+),00?")
_TYPES = {"b": "bool", "i": "int", "u": "int", "f": "float"}


def clean(text: str) -> str:
    """Without outer spaces, and with one form of each accent, digit and kind of space."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("\0", "").split())


def tidy(text: str) -> str:
    """A value as it is shown: clean, and with 1.0, +1 and 1e0 all written as 1."""
    text = clean(text)
    if whole := _WHOLE_WITH_COMMA.fullmatch(text):
        text = whole[1]
    if PLAIN_NUMBER.fullmatch(text):
        number = float(text)
        if number.is_integer() and abs(number) < 2**53:
            return str(int(number))
    return text


def value_key(text: str) -> str:
    """Equal for values that differ only in spacing, letter case or a final full stop."""
    key = tidy(text).casefold()
    return key.removesuffix(".") or key


def name_key(name: str) -> str:
    """Equal for PassengerId, passenger_id and Passenger ID."""
    return re.sub(r"[\s_-]+", "", clean(name).casefold())


def words(name: str) -> list[str]:
    """The lower-case words of a name such as train_set_x or PassengerId."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", clean(name)).casefold())


@dataclass(frozen=True)
class Coded:
    """A column of text, as its different values and each row's index into them."""

    values: tuple[str, ...]
    codes: np.ndarray
    type: str = "str"
    """What the values were before they became text: str, int, float or bool."""

    @classmethod
    def merging(cls, spellings: Sequence[str], codes: np.ndarray) -> "Coded":
        """Merge spellings of one value under the commonest, and drop values that no row has."""
        counts = np.bincount(codes, minlength=len(spellings))
        positions: dict[str, int] = {}
        values: list[str] = []
        recode = np.zeros(len(spellings), np.int32)
        for index in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist():
            key = value_key(spellings[index])
            if key not in positions:
                positions[key] = len(values)
                values.append(tidy(spellings[index]))
            recode[index] = positions[key]
        return cls(tuple(values), recode[codes])

    @classmethod
    def of(cls, cells: np.ndarray) -> "Coded":
        if cells.dtype == object:
            typed = np.array(cells.tolist())
            cells = typed if typed.dtype.kind in _TYPES else cells.astype(str)
        spellings, codes = np.unique(cells, return_inverse=True)
        merged = cls.merging([as_text(value) for value in spellings.tolist()], codes)
        return replace(merged, type=_TYPES.get(cells.dtype.kind, "str"))

    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.values))

    def take(self, rows: np.ndarray) -> "Coded":
        return replace(self, codes=self.codes[rows])


def as_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
