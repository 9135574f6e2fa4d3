"""Turning a table's columns into features: imputed, scaled and one-hot coded."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from catfast.data.limits import MAX_FEATURES, require_memory
from catfast.data.tables.table import Table
from catfast.data.text import name_key, value_key
from catfast.errors import CatfastError, listing

_FARTHEST = 1e6  # In standard deviations. Keeps a wild value finite in float32.


@dataclass(frozen=True)
class NumberColumn:
    name: str
    fill: float
    mean: float
    scale: float

    @classmethod
    def fit(cls, name: str, values: np.ndarray) -> "NumberColumn":
        absent = np.isnan(values)
        fill = 0.0 if absent.all() else float(np.median(values[~absent]))
        values = np.where(absent, fill, values)
        varies = values.min() < values.max()
        return cls(name, fill, float(values.mean()), float(values.std()) if varies else 1.0)


@dataclass(frozen=True)
class CategoryColumn:
    name: str
    categories: tuple[str, ...]
    """The empty one, if training saw it, stands for a missing value."""

    @cached_property
    def positions(self) -> dict[str, int]:
        return {value_key(category): index for index, category in enumerate(self.categories)}


@dataclass(frozen=True)
class TablePreprocessing:
    """The features are the numbers, in order, and then each column's categories."""

    numbers: tuple[NumberColumn, ...]
    categories: tuple[CategoryColumn, ...]
    source_columns: tuple[str, ...]
    """Every column of the training table, for matching a file that has no header."""
    has_header: bool
    label: str | None
    missing: tuple[str, ...]

    @classmethod
    def fit(
        cls,
        typed: Table,
        source_columns: tuple[str, ...],
        label: str | None,
        missing: tuple[str, ...],
    ) -> "TablePreprocessing":
        """`typed` is the training rows of what `type_columns` returned."""

        def fit_column(name: str) -> NumberColumn | CategoryColumn:
            if pa.types.is_dictionary(typed.columns[name].type):
                seen = sorted(typed.categories(name).values, key=value_key)
                return CategoryColumn(name, tuple(seen))
            return NumberColumn.fit(name, typed.columns[name].to_numpy())

        columns = typed.each_column(fit_column).values()
        numbers = tuple(column for column in columns if isinstance(column, NumberColumn))
        categories = tuple(column for column in columns if isinstance(column, CategoryColumn))
        fitted = cls(numbers, categories, source_columns, typed.has_header, label, missing)
        if fitted.shape[0] > MAX_FEATURES:
            raise CatfastError(
                f"{typed.source}: its numbers and categories make {fitted.shape[0]:,} features, "
                f"and the limit is {MAX_FEATURES:,}. Leave columns out with --ignore."
            )
        return fitted

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.numbers) + sum(len(column.categories) for column in self.categories),)

    @property
    def used_columns(self) -> list[str]:
        return [column.name for column in self.numbers] + [c.name for c in self.categories]

    def feature_names(self) -> list[str]:
        return [column.name for column in self.numbers] + [
            f"{column.name} = {category or '(missing)'}"
            for column in self.categories
            for category in column.categories
        ]

    def align(self, table: Table) -> Table:
        """The table with its columns named as in training: by name, or else by position."""
        used = self.used_columns
        if all(name in table.columns for name in used) and (
            table.has_header or len(table.columns) == len(self.source_columns)
        ):
            return table
        if table.has_header:
            spelled: dict[str, list[str]] = {}
            for name in table.columns:
                spelled.setdefault(name_key(name), []).append(name)
            columns = dict(table.columns)
            for name in self.source_columns:
                if name not in columns and len(found := spelled.get(name_key(name), [])) == 1:
                    columns[name] = table.columns[found[0]]
            if not (absent := [name for name in used if name not in columns]):
                return replace(table, columns=columns)
            if self.has_header:
                raise CatfastError(
                    f"{table.source} lacks columns that the model needs: {listing(absent)}. It "
                    f"has {listing(table.columns)}. Add or rename them."
                )
        without_label = [name for name in self.source_columns if name != self.label]
        for names in (self.source_columns, without_label):
            if len(names) == len(table.columns):
                columns = dict(zip(names, table.columns.values(), strict=True))
                return replace(table, columns=columns, has_header=True)
        raise CatfastError(
            f"{table.source} has {len(table.columns):,} columns, which must be matched by position "
            f"for want of a header. Give the {len(without_label):,} columns of the training table "
            "in their order, with or without the label."
        )

    def transform(self, table: Table, notify: Callable[[str], None]) -> np.ndarray:
        """float32 features of an aligned table. An unseen category sets none of them."""
        require_memory(
            4 * len(table) * self.shape[0],
            f"{table.source}: {len(table):,} rows of {self.shape[0]:,} features",
            "Use fewer rows, or leave out columns of many categories with --ignore.",
        )
        features = np.zeros((len(table), *self.shape), np.float32)
        scaled = np.empty((len(self.numbers), len(table)), np.float32)
        for row, number in zip(scaled, self.numbers, strict=True):
            values = table.only_numbers(number.name, self.missing)
            values = (np.where(np.isnan(values), number.fill, values) - number.mean) / number.scale
            row[:] = values.clip(-_FARTHEST, _FARTHEST)
        offset = len(self.numbers)
        for start in range(0, len(table), 1024):  # In blocks, so that transposing stays in cache.
            features[start : start + 1024, :offset] = scaled[:, start : start + 1024].T
        for column in self.categories:
            coded = table.categories(column.name, self.missing)
            found = np.array([column.positions.get(value_key(v), -1) for v in coded.values], int)
            if unseen := [coded.values[index] for index in np.flatnonzero(found < 0)]:
                notify(
                    f"Column {column.name!r} has values that training never saw, and that count "
                    f"for neither class: {listing(unseen, 3)}."
                )
            positions = found[coded.codes]
            rows = np.flatnonzero(positions >= 0)
            features[rows, offset + positions[rows]] = 1
            offset += len(column.categories)
        return features

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "TablePreprocessing":
        return cls(
            tuple(NumberColumn(**column) for column in fields["numbers"]),
            tuple(CategoryColumn(c["name"], tuple(c["categories"])) for c in fields["categories"]),
            tuple(fields["source_columns"]),
            fields["has_header"],
            fields["label"],
            tuple(fields["missing"]),
        )
