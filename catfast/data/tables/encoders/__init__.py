"""The kinds of column."""

from catfast.data.tables.encoders.base import Encoder
from catfast.data.tables.encoders.categories import CategoryEncoder
from catfast.data.tables.encoders.numbers import NumberEncoder

ENCODERS: tuple[type[Encoder], ...] = (NumberEncoder, CategoryEncoder)
"""Each is offered a column in this order, which is also that of their features."""
