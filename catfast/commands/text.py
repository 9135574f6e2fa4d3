"""Text for the terminal and for spreadsheets, in which users' names stay text."""

import re
import sys
from collections.abc import Sequence
from typing import Any

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")
# A spreadsheet may split at semicolons or tabs too, and would run what follows them.
_NEEDS_QUOTES = re.compile('[",;\t\r\n]')


def printable(text: str) -> str:
    """With control characters spelled out, so that a file name cannot steer the terminal."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def notice(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def note(text: str) -> None:
    notice(f"Note: {text}")


def csv_cell(text: str) -> str:
    """Quoted if need be, and with an apostrophe before what a spreadsheet would run."""
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def say_table(rows: Sequence[Sequence[str]]) -> None:
    """The first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for title, *cells in rows:
        figures = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        say("   ".join(["  " + title.ljust(widths[0]), *figures]))


def say_scores(scores: dict[str, dict[str, Any]]) -> None:
    from catfast.reporting.summary import baseline_note, score_rows

    rows = score_rows(scores)
    matrices = [column["confusion_matrix"] for column in scores.values()]
    rows += [
        ["True / false positives", *(f"{m[1][1]:,} / {m[0][1]:,}" for m in matrices)],
        ["True / false negatives", *(f"{m[0][0]:,} / {m[1][0]:,}" for m in matrices)],
    ]
    say_table(rows)
    say(baseline_note(scores["baseline"]))


def say_classes(classes: Sequence[str]) -> None:
    say(f"Classes: positive {classes[1]!r}, negative {classes[0]!r}")
