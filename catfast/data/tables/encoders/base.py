"""What every kind of column does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from catfast.data.options import ReadOptions
from catfast.data.protocol import Role
from catfast.data.tables.columns import RawColumn
from catfast.data.tables.table import Table
from catfast.data.text import Coded
from catfast.schema import Stored

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_WEIGHT_OF_A_DEVIATION, _LEAST_WEIGHT, _MOST_WEIGHT = 1.2, 0.1, 6.0
_PRIOR_ROWS = 10


class Quantities(NamedTuple):
    values: np.ndarray
    """NaN for a blank."""
    show: Callable[[float], str] = "{:,.7g}".format
    ends: tuple[str, str] = ("lower values", "higher values")
    codes: tuple[float, ...] = ()
    """Values that are no quantity."""


@dataclass(frozen=True)
class Encoder(Stored, ABC):
    """A subclass is a kind of column; an instance is one column, as training saw it."""

    name: str

    key: ClassVar[str]
    """Under which the model file lists such columns."""
    title: ClassVar[str]
    option: ClassVar[str | None] = None
    """The one of `ColumnOptions` with which the user gives a column this kind."""

    @classmethod
    @abstractmethod
    def detect(cls, column: RawColumn) -> pa.Array | None:
        """The column in a form that is encoded as its cells would be, or None for another kind.

        May raise `Unusable`.
        """

    @classmethod
    def parse(cls, table: Table, name: str, options: ReadOptions) -> pa.Array:
        """For `option`: the column as this kind, whatever `detect` would say."""
        raise NotImplementedError

    @classmethod
    @abstractmethod
    def fit(cls, parsed: Any, name: str) -> "Encoder":
        """On the training rows of a `ParsedTable`."""

    def takes(self, text: str) -> bool:
        """Whether training saw this text as a value of the column."""
        return False

    @abstractmethod
    def feature_names(self) -> list[str]: ...

    def roles(self) -> list[Role]:
        return [Role.NUMBER] * len(self.feature_names())

    def parts(self) -> dict[str, int]:
        """The runs of features that count as one reason: each one's title and length."""
        return {"": len(self.roles())}

    def levels(self, table: Table, part: str, options: ReadOptions) -> Coded | Quantities:
        """What a part stands for in each row."""
        return table.categories(self.name, options.missing)


class DenseEncoder(Encoder):
    def average(self) -> Sequence[float]:
        """The features of an average training row, beside which reasons are measured."""
        return [0.0] * len(self.roles())

    @classmethod
    @abstractmethod
    def transform(
        cls, encoders: Sequence[Any], table: Table, out: np.ndarray, options: ReadOptions
    ) -> None:
        """Write the features of all columns of this kind, in turn, into the zeros of `out`."""


class SparseEncoder(Encoder):
    @abstractmethod
    def matrices(self, table: Table, options: ReadOptions) -> Iterator["csr_array"]:
        """The column's features, some rows at a time."""


def are_oddly_blank(blanks: int, rows: int, usual_share: float) -> bool:
    """Whether all the rows are, which chance hardly explains."""
    return blanks == rows and usual_share**rows < 0.001


def notice_blanks(column: Any, blanks: int, table: Table, options: ReadOptions) -> None:
    if table.is_new and are_oddly_blank(blanks, len(table), column.blank_share):
        options.notice(
            f"Column {column.name!r} is blank in every row, so the answers may be wrong."
        )


def weight_for(matrix: "csr_array", targets: np.ndarray) -> float:
    """The length to give these rows of about length 1, by how well they tell the classes apart.

    So many features can learn any labels by heart, and against a model's penalty their scale says
    how far it may. Each row is scored by the labels of the others that share its features.
    """
    residuals, squares = targets - targets.mean(), matrix.power(2)
    trust = 1 / (squares.sum(axis=0) + _PRIOR_ROWS)
    scores = matrix @ (trust * (residuals @ matrix)) - residuals * (squares @ trust)
    negative, positive = scores[targets == 0], scores[targets == 1]
    deviation = np.sqrt((negative.var() + positive.var()) / 2) + 1e-9
    weight = _WEIGHT_OF_A_DEVIATION * (positive.mean() - negative.mean()) / deviation
    return round(float(np.clip(weight, _LEAST_WEIGHT, _MOST_WEIGHT)), 2)
