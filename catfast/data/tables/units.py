"""Columns whose numbers come with a unit: USD 12.50, 70 kg, a duration, true and false."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from catfast.data.tables import cells
from catfast.data.tables.table import Table, is_text
from catfast.data.text import clean, value_key

SECONDS, FLAG = "(seconds)", "(true or false)"

_TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
# Any other word before a number is more likely a name, as in Room 12.
_CURRENCIES = (
    "AED ARS AUD BDT BGN BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR ISK JPY "
    "KES KRW MAD MXN MYR NGN NOK NZD PEN PHP PKR PLN QAR RMB RON RUB SAR SEK SGD THB TRY TWD UAH "
    r"USD VND ZAR [A-Z]{1,2}\$ Rs\.? Rp kr\.? Fr\."
)
_BEFORE = re.compile(rf"([-+(]?)({_CURRENCIES.replace(' ', '|')}) ?(.+)")
_AFTER = re.compile(r"(.*\d)( ?)(°?[^\W\d_]{1,10}[23.]?(?:/[^\W\d_]{1,5}[23]?)?|°)(\)?)")
_LONGEST = 50
# As pandas and Python write one: 3 days 04:05:06, or 3 days, 4:05:06.
_DURATION = re.compile(r"(?=.)(?:(-?\d{1,9}) days?,? ?\+?)?(?:(\d\d?):(\d\d):(\d\d(?:\.\d+)?))?")
_SECONDS_IN = {SECONDS: 1, "days": 86_400}


def are_flags(texts: Sequence[str]) -> bool:
    keys = set(map(value_key, set(texts)))
    return keys <= {"true", "false", "0", "1"} and bool(keys & {"true", "false"})


def units_of(texts: Sequence[str], touching: bool = True) -> set[str]:
    """Empty unless most are numbers with a unit. `touching` allows 70kg, and so also 4G."""
    found = [_split(text, touching)[1] or currency_sign(text) for text in texts]
    return set(filter(None, found)) if 2 * sum(map(bool, found)) > len(found) else set()


def currency_sign(text: str) -> str:
    """Of an amount such as $12.50, and otherwise empty."""
    sign = next((sign for sign in cells.CURRENCY_SIGNS if sign in text), "")
    return sign if sign and cells.readings(text) else ""


def in_unit(table: Table, name: str, unit: str | None) -> Table:
    """A table in which the column is bare numbers, as far as its cells have this unit or none.

    A duration becomes seconds, unless the unit is days. With None, the column stays as it is.
    """
    column = table.columns[name]
    if unit is not None and pa.types.is_duration(column.type):
        ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False)
        in_one = _TICKS_A_SECOND[column.type.unit] * _SECONDS_IN.get(unit, 1)
        return table.only(name, pc.divide(ticks, float(in_one)))
    if not unit or not (is_text(column) or pa.types.is_dictionary(column.type)):
        return table
    # Reading a number passes over any currency sign, so another one must spoil its cell.
    others = "".join(sign for sign in cells.CURRENCY_SIGNS if sign not in unit)
    marked = pc.replace_substring_regex(table.texts(name), f"^.*[{others}].*", rf"\0, not {unit}")
    table = table.only(name, marked)
    if unit in cells.CURRENCY_SIGNS:
        return table
    texts, codes = table.spellings(name)
    bare = pa.array([_without(text, unit) or None for text in texts], pa.large_string())
    return table.only(name, bare.take(codes))


def _without(text: str, unit: str) -> str:
    if unit == FLAG:
        key = text.strip().lower()
        return f"{cells.FLAGS[key]:g}" if key in cells.FLAGS else text
    if unit in _SECONDS_IN and text == "NaT":
        return ""
    if unit in _SECONDS_IN and (match := _DURATION.fullmatch(text.strip())):
        days, hours, minutes, seconds = map(float, match.groups("0"))
        seconds += 60 * (minutes + 60 * (hours + 24 * days))
        return f"{1e9 * seconds / _SECONDS_IN[unit]:.0f}e-9"  # It suits either decimal mark.
    number, found = _split(text)
    return number if found == unit else text


def _split(text: str, touching: bool = True) -> tuple[str, str]:
    """The number and its unit, or the whole text and no unit."""
    number, unit, cleaned = "", "", clean(text) if len(text) <= _LONGEST else ""
    if "day" in cleaned and ":" in cleaned and _DURATION.fullmatch(cleaned):
        return _without(cleaned, SECONDS), SECONDS
    if match := _BEFORE.fullmatch(cleaned):
        number, unit = match[1] + match[3], match[2]
    elif (match := _AFTER.fullmatch(cleaned)) and (touching or match[2]):
        number, unit = match[1] + match[4], match[3]
    return (number, unit) if cells.readings(number) else (text, "")
