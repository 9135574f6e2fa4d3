"""Which label is the positive class."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from catfast.data.examples import Examples
from catfast.data.text import PLAIN_NUMBER, value_key, words
from catfast.errors import CatfastError, listing
from catfast.schema import Schema, Stored

_POSITIVE = {
    *("yes", "y", "true", "t", "positive", "pos", "+", "present", "ja", "oui", "si", "sí", "sim"),
    *("spam", "fraud", "malignant", "m", "abnormal", "anomaly", "defect", "defective", "sick"),
    *("churn", "churned", "survived", "success", "pass", "passed", "approved", "cat", "cats"),
}
_NEGATIVE = {
    *("no", "n", "false", "f", "negative", "neg", "-", "absent", "nein", "non", "não", "nee"),
    *("ham", "legit", "legitimate", "genuine", "benign", "normal", "healthy", "ok", "control"),
    *("other", "others", "rest", "none", "background"),
}
_NEGATING_WORDS = {"no", "non", "not", "without", "negative", "neg"}
_NEGATING_PREFIXES = ("no", "non", "not", "un", "in", "dis")
_FROM_TEXT: dict[str, Callable[[str], object]] = {
    "str": str,
    "int": int,
    "float": float,
    "bool": lambda text: text.lower() == "true",
}


@dataclass(frozen=True)
class Classes(Stored):
    negative: str
    positive: str
    rest: tuple[str, ...] = ()
    """The labels that make up the negative class, when one class stands against several."""
    type: str = "str"
    """The labels' own type, one of `_FROM_TEXT`."""

    schema = Schema(negative=str, positive=str, rest=tuple[str, ...], type=str)

    def __post_init__(self) -> None:
        self.decode(np.zeros(0, bool))  # A damaged file should fail as it is loaded.

    @property
    def names(self) -> list[str]:
        return [self.negative, self.positive]

    def decode(self, is_positive: np.ndarray) -> np.ndarray:
        """The labels, in their own type. Several classes together have only their name."""
        from_text = _FROM_TEXT[self.type]
        is_mixed = bool(self.rest) and self.type != "str"
        negative = self.negative if is_mixed else from_text(self.negative)
        labels = np.array([negative, from_text(self.positive)], object if is_mixed else None)
        return labels[is_positive.astype(int)]

    def encode(self, examples: Examples) -> np.ndarray:
        """1 for each positive example and 0 for each negative one."""
        known = (*(self.rest or [self.negative]), self.positive)
        keys = {value_key(label) for label in known}
        labels = examples.labels
        present = [labels.values[index] for index in np.flatnonzero(labels.counts())]
        if unseen := [label for label in present if value_key(label) not in keys]:
            raise CatfastError(
                f"{examples.source} has labels that training never saw: {listing(unseen)}. The "
                f"model knows {listing(known)}. Rename or remove those examples."
            )
        positive = [value_key(label) == value_key(self.positive) for label in labels.values]
        return np.array(positive, np.uint8)[labels.codes]


def choose_classes(examples: Examples, positive: str | None) -> Classes:
    """The two classes of the training data, with `positive` or else the natural one positive."""
    labels = examples.labels
    counts = {label: n for label, n in zip(labels.values, labels.counts(), strict=True) if n}
    if len(counts) < 2:
        raise CatfastError(
            f"{examples.source} has only one class, {listing(counts)}. Training needs examples "
            "of two classes."
        )
    if positive is not None:
        matches = [label for label in counts if value_key(label) == value_key(positive)]
        if not matches:
            raise CatfastError(
                f"--positive {positive!r} is not a class of {examples.source}. Choose one of "
                f"{listing(counts)}."
            )
        positive = matches[0]
    elif len(counts) > 2:
        found = ", ".join(f"{label[:40]!r} ({n:,})" for label, n in list(counts.items())[:8])
        raise CatfastError(
            f"{examples.source} has {len(counts):,} classes, not two: {found}"
            f"{', ...' if len(counts) > 8 else ''}. Correct the labels, or set one class against "
            "the rest with --positive CLASS."
        )
    else:
        positive = natural_positive(counts)
    rest = sorted(label for label in counts if label != positive)
    if len(rest) == 1:
        return Classes(rest[0], positive, type=labels.type)
    return Classes(f"not {positive}", positive, tuple(rest), labels.type)


def natural_positive(counts: dict[str, int]) -> str:
    """Of two labels, the one that a person would call the answer "yes"."""
    if all(PLAIN_NUMBER.fullmatch(label) for label in counts):
        return max(counts, key=float)

    def rank(label: str) -> tuple[bool, int, bool, str]:
        (other,) = (name for name in counts if name != label)
        key = value_key(label)
        meaning = (key in _POSITIVE) - (key in _NEGATIVE)
        return _negates(other, label), meaning, 2 * counts[label] <= counts[other], key

    return max(counts, key=rank)


def _negates(label: str, other: str) -> bool:
    own, others = words(label), words(other)
    if _NEGATING_WORDS & set(own) and not _NEGATING_WORDS & set(others):
        return True
    stem = "".join(others).removesuffix("s")
    return "".join(own).removesuffix("s") in (prefix + stem for prefix in _NEGATING_PREFIXES)
