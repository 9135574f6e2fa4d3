"""Running commands, with users' mistakes as one message."""

import io
import sys
from collections.abc import Callable

import typer

from catfast.commands.text import notice
from catfast.errors import CatfastError


def run(*commands: Callable[..., None], help: str | None = None) -> None:
    # Plain help, because importing rich would double the time that --help takes.
    app = typer.Typer(
        help=help,
        add_completion=False,
        no_args_is_help=len(commands) > 1,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for command in commands:
        app.command()(command)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except CatfastError as error:
        notice(f"Error: {error}")
        sys.exit(1)
