"""What pictures and tables have in common: all that the code above `data/` knows of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum, auto
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple

import numpy as np

from catfast.data.examples import Examples, Inputs, Skipped
from catfast.data.options import ReadOptions
from catfast.data.sparse import Features
from catfast.errors import CatfastError
from catfast.schema import Stored

IMAGE, TABLE = "image", "table"
"""The kinds of input, as the model file names them."""
WORD = "word"
MOST_REASONS = 3

_CLASSES = {
    IMAGE: "catfast.data.pictures.preprocessing:ImagePreprocessing",
    TABLE: "catfast.data.tables.preprocessing:TablePreprocessing",
}


class Role(IntEnum):
    """What a feature of a table stands for. The last two are sparse, and come after the others."""

    NUMBER = auto()
    """A standard score."""
    INDICATOR = auto()
    """0 or 1."""
    WAVE = auto()
    """A sine or cosine of a time."""
    CATEGORY = auto()
    """One of many in its column."""
    TERM = auto()
    """A word, a pair of words or a character n-gram."""


class Shown(NamedTuple):
    """One example as a report shows it."""

    name: str
    short_name: str
    picture: np.ndarray | None = None
    text: str | None = None


class Reason(NamedTuple):
    """Something in a row of a table that speaks for the row's answer."""

    column: str
    value: str
    """The cell, which is empty if it is blank; or one of its words."""
    part: str
    """`word`, a cycle of a date such as `weekday`, or empty for the cell as a whole."""
    effect: float
    """What it adds to the log odds of the positive class, beside an average row."""

    def __str__(self) -> str:
        if self.part == WORD:
            return f"{self.column} has “{self.value}”"
        return f"{self.column} = {self.value or '(missing)'}{self.part and f' ({self.part})'}"


class Influence(NamedTuple):
    """What a column does to a model's answers."""

    name: str
    size: float
    """By how much it moves the log odds of a row, on average."""
    raising: list[str]
    lowering: list[str]
    """The values or words that do so most. Neither has any if that depends on other columns."""


Evidence = Callable[[Any], Any]
"""From features to what each adds to the log odds of the positive class, in the same form."""


class Preprocessing(Stored, ABC):
    """From one kind of `Inputs` to a model's features. It is fitted on the training part."""

    input_kind: ClassVar[str]
    noun: ClassVar[str]
    example_noun: ClassVar[str] = "picture"
    can_explain: ClassVar[bool] = False
    """With a picture, that is. Other inputs have `reasons`."""

    @classmethod
    def screen(
        cls, whole: Examples, targets: np.ndarray, options: ReadOptions
    ) -> tuple[Examples, dict[str, str]]:
        """Before the split: the usable part of the data, and why each other column is left out."""
        return whole, {}

    @classmethod
    def find_groups(cls, sets: Sequence[Any], options: ReadOptions) -> np.ndarray | None:
        """As `find_copies`, for the examples of one patient or customer."""
        return None

    @classmethod
    def find_times(cls, inputs: Any) -> np.ndarray | None:
        """For inputs that `screen` returned: a number for each example, which rises with time."""
        return None

    @classmethod
    def find_copies(cls, sets: Sequence[Any]) -> np.ndarray | None:
        """A number for each example of each set in turn. A split keeps equal numbers together."""
        return None

    @classmethod
    def find_giveaways(cls, inputs: Any) -> dict[str, str]:
        """For each column that alone all but decides the label, a sentence that says so."""
        return {}

    @classmethod
    @abstractmethod
    def fit(cls, train: Examples, options: ReadOptions) -> "Preprocessing": ...

    def enlarged(self, side: int, train: Examples, options: ReadOptions) -> "Preprocessing":
        """For a model that gains from photos of this size; itself if there is nothing to gain."""
        return self

    @abstractmethod
    def stream(self, source: Any, options: ReadOptions) -> Iterator[Inputs | Skipped]:
        """Read unlabelled inputs a batch at a time, in constant memory, ready for `transform`."""

    def match(self, inputs: Any, source: object) -> Any:
        """Make inputs from a reader ready for `transform`."""
        if inputs.input_kind != self.input_kind:
            raise self.refusal(source)
        return inputs

    def inspect(self, inputs: Any, options: ReadOptions) -> None:
        """Give notice of matched inputs that are far from the training data."""

    def refusal(self, source: object) -> CatfastError:
        return CatfastError(
            f"The model takes {self.noun}, which {source} does not hold. Give it {self.noun}."
        )

    @abstractmethod
    def transform(self, inputs: Any, options: ReadOptions) -> Features: ...

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of one example's features."""

    def columns_beyond(self, shape: Sequence[int]) -> list[str]:
        """Those that a model for this smaller shape did without, where the shape tells."""
        return []

    def roles(self) -> np.ndarray | None:
        """The `Role` of each feature, if they differ in that way."""
        return None

    @staticmethod
    @abstractmethod
    def describe_shape(shape: Sequence[int]) -> str: ...

    @staticmethod
    def may_be_photos(shape: Sequence[int]) -> bool:
        """Whether a network that learnt on photos is likely to know such examples."""
        return False

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """Labelled lines for `catfast info`."""

    @abstractmethod
    def names(self, inputs: Any, id_column: str | None, quote: Callable[[str], str]) -> list[str]:
        """The name of each example, as `quote` writes it."""

    @abstractmethod
    def show(self, inputs: Any, row: int) -> Shown: ...

    def explain(self, inputs: Any, row: int, evidence: np.ndarray, large: bool) -> Shown:
        """As `show`, with a model's evidence for its answer. `large` is for its own file."""
        raise CatfastError(f"This model takes {self.noun}. For what decides, call `reasons`.")

    def reasons(
        self, inputs: Any, evidence: Evidence, is_positive: np.ndarray, options: ReadOptions
    ) -> list[list[Reason]]:
        """For each example, what speaks most for its answer."""
        raise CatfastError(
            f"Reasons name the columns of a table, but this model takes {self.noun}. To see where "
            "it looked, use catfast predict --explain."
        )

    def influences(self, inputs: Any, targets: np.ndarray, evidence: Evidence) -> list[Influence]:
        """The columns that matter most, judged on these examples."""
        return []

    @abstractmethod
    def show_weights(self, weights: np.ndarray) -> dict[str, Any]:
        """A weight for each feature, as a `picture` or as the top `features`."""


def preprocessing_class(kind: str) -> type[Preprocessing]:
    """Imported on demand, so that pictures do not wait for Arrow."""
    return resolve_name(_CLASSES[kind])


def input_kind(shape: Sequence[int]) -> str:
    """The kind of input whose features have this shape."""
    if len(shape) != 1 and tuple(shape[2:]) not in ((1,), (3,)):
        raise ValueError(f"no example has the shape {shape}")
    return TABLE if len(shape) == 1 else IMAGE
