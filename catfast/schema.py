"""Records that are stored as JSON. A schema fixes the keys, so the code's names are free."""

from collections.abc import Mapping
from types import UnionType
from typing import Any, ClassVar, Self, get_args, get_origin

_PLAIN = {str, int, float}
_ALSO_ACCEPTED = {float: int, bool: int}


class Schema(dict[str, Any]):
    """Each key, in the file's order, with its type: plain, `Stored`, optional or a tuple."""


class Stored:
    schema: ClassVar[Schema]
    renamed: ClassVar[Mapping[str, str]] = {}
    """The attribute for each key whose name the code no longer uses."""

    def to_dict(self) -> dict[str, Any]:
        return {key: _dump(getattr(self, self.renamed.get(key, key))) for key in self.schema}

    @classmethod
    def from_dict(cls, stored: Any, **others: Any) -> Self:
        """Raises ValueError if `stored` breaks the schema. `others` are fields outside it."""
        try:
            if set(stored) != set(cls.schema):
                raise TypeError(f"its keys are {list(stored)}")
            fields = {cls.renamed.get(k, k): _load(stored[k], t) for k, t in cls.schema.items()}
        except TypeError as error:
            raise ValueError(f"malformed {cls.__name__.lower()}: {error}") from None
        return cls(**fields, **others)


def _dump(value: object) -> object:
    if isinstance(value, tuple):
        return list(value) if set(map(type, value)) <= _PLAIN else list(map(_dump, value))
    return value.to_dict() if isinstance(value, Stored) else value


def _load(value: Any, kind: Any) -> object:
    if isinstance(kind, UnionType):
        return None if value is None else _load(value, get_args(kind)[0])
    if get_origin(kind) is tuple:
        if set(map(type, value)) <= _PLAIN & {get_args(kind)[0]}:  # A vocabulary is long.
            return tuple(value)
        return tuple(_load(item, get_args(kind)[0]) for item in value)
    if issubclass(kind, Stored):
        return kind.from_dict(value)
    if not isinstance(value, (kind, _ALSO_ACCEPTED.get(kind, kind))):
        raise TypeError(f"{value!r} is no {kind.__name__}")
    return value
