"""What every kind of column does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from catfast.data.options import ReadOptions
from catfast.data.tables.columns import RawColumn
from catfast.data.tables.table import Table
from catfast.schema import Stored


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
        """The parsed column, or None if it is of another kind. May raise `Unusable`."""

    @classmethod
    @abstractmethod
    def parse(cls, table: Table, name: str, options: ReadOptions) -> pa.Array:
        """The column as this kind, in a form that `transform` reads as it would the cells."""

    @classmethod
    @abstractmethod
    def fit(cls, parsed: Table, name: str) -> "Encoder": ...

    def takes(self, text: str) -> bool:
        """Whether training saw this text as a value of the column."""
        return False

    @abstractmethod
    def feature_names(self) -> list[str]: ...

    @classmethod
    @abstractmethod
    def transform(
        cls, encoders: Sequence[Any], table: Table, out: np.ndarray, options: ReadOptions
    ) -> None:
        """Write the features of all columns of this kind, in turn, into the zeros of `out`."""
