"""Text for the terminal, in which users' names stay text."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TextIO

from catfast.errors import CatfastError

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """With control characters spelled out, so that a file name cannot steer the terminal."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def write_output(text: str) -> None:
    """Raises BrokenPipeError if nobody reads any more, which ends a command quietly."""
    try:
        print(text, end="", flush=True)
    except OSError as error:
        _discard(sys.stdout)
        if isinstance(error, BrokenPipeError):
            raise
        raise CatfastError(
            f"Cannot write the output: {error.strerror}. Free some space, or send it elsewhere."
        ) from None


def say(text: str = "") -> None:
    """The work goes on without a reader, as after `| head`."""
    with suppress(BrokenPipeError):
        write_output(printable(text) + "\n")


def say_aside(text: str) -> None:
    try:
        print(printable(text), file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Otherwise what is left in its buffer fails again when Python exits."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def say_notice(message: str) -> None:
    say_aside(f"Note: {message}")


def say_table(rows: Sequence[Sequence[str]]) -> None:
    """The first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for title, *cells in rows:
        figures = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        say("   ".join(["  " + title.ljust(widths[0]), *figures]))


def say_classes(classes: Sequence[str]) -> None:
    say(f"Classes: positive {classes[1]!r}, negative {classes[0]!r}")
