"""Running commands, with users' mistakes as one message."""

import atexit
import gc
import io
import sys
from collections.abc import Callable

import typer

from catfast.commands.text import say_aside
from catfast.errors import CatfastError, is_out_of_memory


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
    _set_up_process()
    try:
        app()
    except CatfastError as error:
        say_aside(f"Error: {error}")
        sys.exit(1)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        say_aside(
            "Error: Out of memory. Raise this process's limit or free some; or use less, with a "
            "smaller --memory-budget, --image-size or --batch-size."
        )
        sys.exit(1)


def _set_up_process() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Importing torch makes a million objects that last. Searching them for garbage, then and at
    # exit, would take a fifth of a short command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
