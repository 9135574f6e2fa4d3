"""Cells of the CSV that catfast writes, in which users' names stay text."""

import re

_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")
# A spreadsheet may split at semicolons or tabs too, and would run what follows them.
_NEEDS_QUOTES = re.compile('[",;\t\r\n]')


def csv_cell(text: str) -> str:
    """Quoted if need be, and with an apostrophe before what a spreadsheet would run."""
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
