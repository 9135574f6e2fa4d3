"""The commands' parameters, derived from the declared options."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from catfast.options import Option, declared, flag

_KEYWORD = inspect.Parameter.KEYWORD_ONLY
Command = Callable[..., None]
ModelFile = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A .safetensors file that training wrote.")
]


def with_options(
    group: type, names: Iterable[str] = (), first: Sequence[str] = ()
) -> Callable[[Command], Command]:
    """Fills a command's `**keywords` from a group: with all its options, or those named.

    `--help` lists the parameters in `first` before the others.
    """

    def decorate(command: Command) -> Command:
        signature, by_name = inspect.signature(command), {f.name: f for f in fields(group)}
        *own, _ = signature.parameters.values()
        derived = [
            inspect.Parameter(field.name, _KEYWORD, default=field.default, annotation=field.type)
            for field in (by_name[name] for name in names or declared(group))
        ]
        parameters = {parameter.name: _for_typer(parameter) for parameter in (*own, *derived)}
        ordered = [parameters[name] for name in dict.fromkeys([*first, *parameters])]
        vars(command)["__signature__"] = signature.replace(parameters=ordered)
        command.__annotations__ = {name: each.annotation for name, each in parameters.items()}
        return command

    return decorate


def _for_typer(parameter: inspect.Parameter) -> inspect.Parameter:
    kind, option = get_args(parameter.annotation)
    if not isinstance(option, Option):
        return parameter.replace(kind=_KEYWORD)
    # Without a name of its own, a switch would get a --no- form too.
    names = [flag(parameter.name)] if parameter.default is False else []
    annotation: Any = Annotated[
        list[str] if option.repeatable else option.parse or kind,
        typer.Option(*names, metavar=option.metavar, help=option.help),
    ]
    default = None if option.repeatable else parameter.default
    return parameter.replace(kind=_KEYWORD, annotation=annotation, default=default)
