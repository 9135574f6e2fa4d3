"""The kinds of column."""

from catfast.data.tables.encoders.base import DenseEncoder, Encoder, SparseEncoder
from catfast.data.tables.encoders.categories import CategoryEncoder, SparseCategoryEncoder
from catfast.data.tables.encoders.dates import DateEncoder
from catfast.data.tables.encoders.numbers import NumberEncoder
from catfast.data.tables.encoders.texts import TextEncoder

__all__ = ["ENCODERS", "DenseEncoder", "Encoder", "SparseEncoder"]

ENCODERS: tuple[type[Encoder], ...] = (
    NumberEncoder,
    DateEncoder,
    CategoryEncoder,
    SparseCategoryEncoder,
    TextEncoder,
)
"""Each is offered a column in this order, which is that of their features too: sparse ones last."""
