"""Tables behind the protocol of `catfast.data.protocol`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from catfast.data.examples import Examples
from catfast.data.limits import MAX_FEATURES, require_memory
from catfast.data.options import ReadOptions
from catfast.data.protocol import TABLE, Evidence, Influence, Preprocessing, Reason, Role, Shown
from catfast.data.sparse import SparseRows, side_by_side
from catfast.data.tables.encoders import ENCODERS, DenseEncoder, Encoder, SparseEncoder
from catfast.data.tables.encoders.categories import CategoryEncoder
from catfast.data.tables.encoders.numbers import NumberEncoder
from catfast.data.tables.encoders.texts import TextEncoder
from catfast.data.tables.giveaways import giveaways
from catfast.data.tables.groups import copied_rows, named_groups
from catfast.data.tables.influences import influences, sample_rows
from catfast.data.tables.parsing import ParsedTable, parse_columns
from catfast.data.tables.reasons import Effects, main_reasons
from catfast.data.tables.streams import stream_tables
from catfast.data.tables.table import Table
from catfast.data.text import name_key
from catfast.errors import CatfastError, listing
from catfast.schema import Schema

_TOP_FEATURES = 15
_SHOWN_CHARACTERS = 200
_EXPLAINED_AT_ONCE = 16_384


@dataclass(frozen=True)
class TablePreprocessing(Preprocessing):
    encoders: dict[type[Encoder], tuple[Encoder, ...]]
    """The columns of each of `ENCODERS`, in the order of their features."""
    source_columns: tuple[str, ...]
    """Every column of the training table, for matching a file that has no header."""
    has_header: bool
    label: str | None
    missing: tuple[str, ...]
    decimal: str | None
    """From --decimal, for files that leave it open."""
    single_quotes: bool = True
    """Whether a CSV file may quote its cells as 'this'."""

    input_kind, noun, example_noun = TABLE, "a table", "row"
    schema = Schema(
        source_columns=tuple[str, ...],
        has_header=bool,
        label=str | None,
        missing=tuple[str, ...],
        decimal=str | None,
        single_quotes=bool,
    )

    def to_dict(self) -> dict[str, Any]:
        lists = {kind.key: [e.to_dict() for e in each] for kind, each in self.encoders.items()}
        return lists | super().to_dict()

    @classmethod
    def from_dict(cls, stored: Any, **others: Any) -> "TablePreprocessing":
        rest = dict(stored)
        encoders = {kind: tuple(map(kind.from_dict, rest.pop(kind.key))) for kind in ENCODERS}
        return super().from_dict(rest, encoders=encoders)

    @classmethod
    def screen(
        cls, whole: Examples, targets: np.ndarray, options: ReadOptions
    ) -> tuple[Examples, dict[str, str]]:
        parsed, left_out = parse_columns(whole.inputs, whole.label_column, targets, options)
        return replace(whole, inputs=parsed), left_out

    @classmethod
    def find_copies(cls, sets: Sequence[Any]) -> np.ndarray | None:
        return copied_rows(sets)

    @classmethod
    def find_giveaways(cls, inputs: ParsedTable) -> dict[str, str]:
        return giveaways(inputs, inputs.targets)

    @classmethod
    def find_groups(cls, sets: Sequence[Any], options: ReadOptions) -> np.ndarray | None:
        return named_groups(sets, options)

    @classmethod
    def find_times(cls, inputs: ParsedTable) -> np.ndarray | None:
        return inputs.times

    @classmethod
    def fit(cls, train: Examples[ParsedTable], options: ReadOptions) -> "TablePreprocessing":
        table, missing = train.inputs, tuple(options.missing)
        columns = table.each_column(lambda name: table.kinds[name].fit(table, name)).values()
        encoders = {kind: tuple(c for c in columns if type(c) is kind) for kind in ENCODERS}
        fitted = cls(
            encoders,
            table.source_columns,
            table.has_header,
            train.label_column,
            missing,
            options.decimal,
        )
        if fitted.dense_width > MAX_FEATURES:
            raise CatfastError(
                f"{table.source}: its numbers and categories make {fitted.dense_width:,} features, "
                f"and the limit is {MAX_FEATURES:,}. Leave columns out with --ignore."
            )
        if not fitted.shape[0]:
            raise CatfastError(
                f"{table.source}: the training rows have nothing in common to learn from in "
                f"{listing(table.columns)}. Add rows or columns."
            )
        return fitted

    def stream(self, source: Any, options: ReadOptions) -> Iterator[Table]:
        return stream_tables(source, self, options)

    def match(self, inputs: Any, source: object) -> Table:
        """The table with its columns named as in training: by name, or else by position."""
        table = super().match(inputs, source)
        table = replace(table, decimal=table.decimal or self.decimal)
        used = [encoder.name for encoder in self.columns]
        if all(name in table.columns for name in used) and (
            table.has_header or len(table.columns) == len(self.source_columns)
        ):
            return table
        if table.has_header:
            columns = self._by_name(table)
            if not (absent := [name for name in used if name not in columns]):
                return replace(table, columns=columns)
            if self.has_header:
                raise CatfastError(
                    f"{table.source} lacks columns that the model needs: {listing(absent)}. It "
                    f"has {listing(table.columns)}. Add or rename them."
                )
        return replace(table, columns=self._by_position(table), has_header=True)

    def takes(self, text: str) -> bool:
        """Whether training saw this text as a value of some column."""
        return any(encoder.takes(text) for encoder in self.columns)

    def _by_name(self, table: Table) -> dict[str, Any]:
        spelled: dict[str, list[str]] = {}
        for name in table.columns:
            spelled.setdefault(name_key(name), []).append(name)
        columns = dict(table.columns)
        for name in self.source_columns:
            if name not in columns and len(found := spelled.get(name_key(name), [])) == 1:
                columns[name] = table.columns[found[0]]
        return columns

    def _by_position(self, table: Table) -> dict[str, Any]:
        without_label = [name for name in self.source_columns if name != self.label]
        only_text = [[self.only_text]] if self.only_text else []
        for names in (self.source_columns, without_label, *only_text):
            if len(names) == len(table.columns):
                return dict(zip(names, table.columns.values(), strict=True))
        raise CatfastError(
            f"{table.source} has {len(table.columns):,} columns, which must be matched by position "
            f"for want of a header. Give the {len(without_label):,} columns of the training table "
            "in their order, with or without the label."
        )

    def transform(self, inputs: Table, options: ReadOptions) -> np.ndarray | SparseRows:
        def require(size: int) -> None:
            what = f"{inputs.source}: {len(inputs):,} rows of {self.shape[0]:,} features"
            require_memory(size, what, "Use fewer rows, or leave out columns with --ignore.")

        require(size := 4 * len(inputs) * self.dense_width)
        options = self._with_missing(options)
        dense = rest = np.zeros((len(inputs), self.dense_width), np.float32)
        for kind, encoders in self.encoders.items():
            if issubclass(kind, DenseEncoder):
                out, rest = np.split(rest, [sum(len(self._roles[e.name]) for e in encoders)], 1)
                kind.transform(encoders, inputs, out, options)
        sparse: list[list[Any]] = []
        for encoder in self.columns:
            if isinstance(encoder, SparseEncoder):
                sparse.append([])
                for matrix in encoder.matrices(inputs, options):
                    require(size := size + 8 * matrix.nnz)
                    sparse[-1].append(matrix)
        return side_by_side(dense, sparse) if sparse else dense

    def _with_missing(self, options: ReadOptions) -> ReadOptions:
        return replace(options, missing=list(dict.fromkeys([*self.missing, *options.missing])))

    @cached_property
    def columns(self) -> list[Encoder]:
        """In the order of their features."""
        return [encoder for encoders in self.encoders.values() for encoder in encoders]

    @property
    def only_text(self) -> str | None:
        """The column's name, if one column of free text is all that the model takes."""
        first, *others = self.columns
        return first.name if isinstance(first, TextEncoder) and not others else None

    @cached_property
    def _roles(self) -> dict[str, np.ndarray]:
        return {encoder.name: np.array(encoder.roles(), np.uint8) for encoder in self.columns}

    def roles(self) -> np.ndarray:
        return np.concatenate(list(self._roles.values()))

    def feature_names(self) -> list[str]:
        return [name for encoder in self.columns for name in encoder.feature_names()]

    @cached_property
    def dense_width(self) -> int:
        return sum(len(self._roles[e.name]) for e in self.columns if isinstance(e, DenseEncoder))

    @property
    def shape(self) -> tuple[int]:
        return (sum(map(len, self._roles.values())),)

    def columns_beyond(self, shape: Sequence[int]) -> list[str]:
        plain = {e.name for e in self.columns if isinstance(e, NumberEncoder | CategoryEncoder)}
        fits = tuple(shape) == (sum(len(self._roles[name]) for name in plain),)
        return [name for name in self._roles if name not in plain] if fits else []

    @staticmethod
    def describe_shape(shape: Sequence[int]) -> str:
        return f"rows of {shape[0]:,} features"

    def describe(self) -> dict[str, str]:
        kinds = self.encoders.items()
        return {k.title: listing((e.name for e in each), 100) for k, each in kinds if each}

    def names(self, inputs: Any, id_column: str | None, quote: Callable[[str], str]) -> list[str]:
        if id_column is not None:
            texts, codes = inputs.spellings(inputs.find(id_column, "--id"))
            quoted = list(map(quote, texts))
            return [quoted[code] for code in codes.tolist()]
        before, _, after = quote(f"{inputs.source}:0").rpartition("0")
        return [f"{before}{row}{after}" for row in inputs.rows.tolist()]

    def show(self, inputs: Table, row: int) -> Shown:
        name = f"data row {inputs.rows[row]}"
        columns = (each.name for each in self.columns if isinstance(each, TextEncoder))
        text = " | ".join(str(inputs.columns[column][row].as_py() or "") for column in columns)
        text = text[:_SHOWN_CHARACTERS] + "…" * (len(text) > _SHOWN_CHARACTERS)
        return Shown(f"{name} of {inputs.source}", name, text=text or None)

    def reasons(
        self, inputs: Table, evidence: Evidence, is_positive: np.ndarray, options: ReadOptions
    ) -> list[list[Reason]]:
        found: list[list[Reason]] = []
        for table in inputs.slices(_EXPLAINED_AT_ONCE):
            effects = self._effects(table, evidence, options)
            found += main_reasons(effects, is_positive[len(found) : len(found) + len(table)])
        return found

    def influences(self, inputs: Table, targets: np.ndarray, evidence: Evidence) -> list[Influence]:
        sample = inputs.take(sample_rows(inputs, targets))
        return influences(self._effects(sample, evidence, ReadOptions()))

    def _effects(self, table: Table, evidence: Evidence, options: ReadOptions) -> Effects:
        # Notices about these rows came with their answers.
        options = replace(self._with_missing(options), notice=lambda _: None)
        return Effects.of(self.columns, table, self.transform(table, options), evidence, options)

    def show_weights(self, weights: np.ndarray) -> dict[str, Any]:
        """Without those that mean little on their own."""
        plain = np.flatnonzero(np.isin(self.roles(), (Role.NUMBER, Role.INDICATOR)))
        top = plain[np.argsort(-np.abs(weights[plain]), kind="stable")[:_TOP_FEATURES]]
        if not len(top):
            return {}
        names, largest = self.feature_names(), max(abs(weights[top[0]]), 1e-30)
        return {"features": [(names[i], weights[i], abs(weights[i]) / largest) for i in top]}
