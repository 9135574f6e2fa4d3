"""What the text of one cell means: a number, a missing value or neither."""

import math
import re
from collections.abc import Iterable

from catfast.data.text import PLAIN_NUMBER, clean

MISSING = frozenset(("", "?", "na", "n/a", "nan", "null", "#n/a", "<na>", "\\n"))
# Among categories these may mean something, but among numbers they cannot.
_NO_NUMBER = MISSING | {
    *("-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "none", "nil", "n.a.", "missing", "unknown"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
}
FLAGS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y"), 1.0),
    **dict.fromkeys(("0", "false", "f", "no", "n"), 0.0),
}
CURRENCY_SIGNS = "$€£¥₹"
_CURRENCY = re.compile(rf"^([+-]?)[{CURRENCY_SIGNS}] ?| ?[{CURRENCY_SIGNS}]$")
_DEBIT = re.compile(r"\((.+)\)|(.+)-")  # How accountants write a negative number.
_STYLES = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(([,' ]\d{3})+|(,\d\d)+,\d{3})(\.\d*)?"),
    ",": re.compile(r"[+-]?([1-9]\d{0,2}([.' ]\d{3})+(,\d*)?|\d*,\d+([eE][+-]?\d+)?|\d+)"),
}


def is_blank(cell: str) -> bool:
    """Whether the cell stands for a missing number."""
    return clean(cell).casefold() in _NO_NUMBER


def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark with which it is a number."""
    text = clean(cell).replace("\N{MINUS SIGN}", "-")
    if debit := _DEBIT.fullmatch(text):
        text = "-" + (debit[1] or debit[2])
    text = _CURRENCY.sub(r"\1", text)
    divisor = 100 if text.endswith("%") else 1
    text = text.removesuffix("%").rstrip()
    found = {}
    if PLAIN_NUMBER.fullmatch(text) or _STYLES["."].fullmatch(text):
        found["."] = float(re.sub("[,' ]", "", text)) / divisor
    if _STYLES[","].fullmatch(text):
        found[","] = float(re.sub("[.' ]", "", text).replace(",", ".")) / divisor
    return found


def decimal_mark(numbers: Iterable[dict[str, float]]) -> str | None:
    """The mark that the unambiguous numbers among these readings agree on, if any."""
    marks = {mark for found in numbers if len(found) == 1 for mark in found}
    return marks.pop() if len(marks) == 1 else None


def is_ambiguous(found: dict[str, float]) -> bool:
    """Such as 1,234: a thousand and more, or a little over one."""
    return len(found) == 2 and not math.isclose(found["."], found[","])
