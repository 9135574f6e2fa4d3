"""How an option is declared: once, as a dataclass field with its default, its check and its help.

The commands, `fit` and the check on resuming are derived from these declarations. Modules that
hold them must import nothing slow, because `--help` reads them.
"""

import difflib
import functools
import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self, get_args, get_type_hints

from catfast.errors import CatfastError, UnknownOptionError


class Rule(NamedTuple):
    must_be: str
    accepts: Callable[[Any], object]

    def check(self, name: str, value: object) -> None:
        with suppress(TypeError):  # Such as a text where a number is compared.
            if self.accepts(value):
                return
        raise CatfastError(f"{flag(name)} must be {self.must_be}, not {value!r}.")


@dataclass(frozen=True)
class Option:
    """Goes into the field's `Annotated` type. A field without one is for Python alone."""

    metavar: str | None
    help: str
    rule: Rule | None = None
    parse: type | None = None
    """The type on the command line, if Python takes others too."""
    repeatable: bool = False
    """One value or several may be given, and become a tuple of strings."""
    compared: bool = False
    """Whether `--resume` refuses another value. What only shapes the data is in its digest."""


@dataclass(frozen=True)
class Options:
    """A group of options, which are checked when it is made."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        known = [field.name for field in fields(cls)]
        for name in keywords:
            if name not in known:
                close = difflib.get_close_matches(name, known, n=1)
                options = f"The options are {', '.join(declared(cls))}."
                advice = f"Did you mean {close[0]!r}?" if close else options
                raise UnknownOptionError(f"There is no option {name!r}. {advice}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, option in declared(type(self)).items():
            value = getattr(self, name)
            if option.repeatable:
                values = [value] if isinstance(value, str | int) else value or ()
                object.__setattr__(self, name, value := tuple(map(str, values)))
            if option.rule and value is not getattr(type(self), name):
                for each in value if option.repeatable else [value]:
                    option.rule.check(name, each)

    def only[Group: Options](self, group: type[Group], **others: Any) -> Group:
        return group(**{name: getattr(self, name) for name in declared(group)}, **others)


def declared(group: type) -> dict[str, Option]:
    """The group's own options, and then those of its bases."""
    return {
        name: option
        for owner in group.__mro__
        for name, hint in inspect.get_annotations(owner).items()
        for option in get_args(hint)
        if isinstance(option, Option)
    }


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def one_of(choices: Collection[str]) -> Rule:
    return Rule(f"one of {', '.join(choices)}", lambda value: value in choices)


def takes[**P, Group: Options, Result](
    group: Callable[P, Group],
) -> Callable[[Callable[[Group], Result]], Callable[P, Result]]:
    """Gives a function of a group the group's own parameters, for type checkers and `help`."""

    def decorate(function: Callable[[Group], Result]) -> Callable[P, Result]:
        @functools.wraps(function)
        def call(*arguments: P.args, **keywords: P.kwargs) -> Result:
            return function(group(*arguments, **keywords))

        types, parameters = get_type_hints(group), inspect.signature(group).parameters.values()
        plain = [parameter.replace(annotation=types[parameter.name]) for parameter in parameters]
        vars(call)["__signature__"] = inspect.signature(function).replace(parameters=plain)
        return call

    return decorate
