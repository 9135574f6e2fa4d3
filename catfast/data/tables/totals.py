"""Telling a last row of totals from a row of data that holds a word such as average."""

import re

import numpy as np
import pyarrow.compute as pc

from catfast.data.options import ReadOptions
from catfast.data.protocol import TABLE
from catfast.data.tables import cells
from catfast.data.tables.table import Table
from catfast.data.text import value_key

_SUM = re.compile(r"(grand )?totals?|sum|summe|gesamt|totale?|totaal")
_MEAN = re.compile(r"average|mean")


def ends_with_totals(table: Table, options: ReadOptions) -> bool:
    """Whether the last row is numbers and such a word, and cannot be a row like the others."""
    last = {name: column[-1].as_py() for name, column in table.columns.items()}
    filled = {name: c for name, c in last.items() if c is not None and not cells.is_blank(str(c))}
    worded = [name for name, c in filled.items() if isinstance(c, str) and not cells.readings(c)]
    if len(table) < 3 or len(worded) != 1:
        return False
    word = filled.pop(worded[0])
    key, fitted = value_key(word).removesuffix(":"), options.fitted_to(TABLE)
    if not (_SUM.fullmatch(key) or _MEAN.fullmatch(key)) or (fitted and fitted.takes(word)):
        return False
    if pc.equal(table.columns[worded[0]], word).true_count > 1:
        return False
    if not table.numbers(worded[0])[1][:-1].any():  # Among numbers, the word is no value.
        return True
    agree = [_sums_up(table, name, bool(_MEAN.fullmatch(key))) for name in filled]
    return 2 * sum(agree) >= len(agree) > 0


def _sums_up(table: Table, name: str, is_mean: bool) -> bool:
    values = table.numbers(name)[0]
    above, last = values[:-1], values[-1]
    if np.isnan(above).all():
        return False
    above, count = (above[~np.isnan(above)], 1) if is_mean else (above, table.rows[-1] - 1)
    above = np.nan_to_num(above)
    rounding = 0.5 if last == np.rint(last) else 0.05
    # Of a long file only the last batch is at hand, which gives an estimate.
    error = 4 * above.std() / np.sqrt(len(above)) if table.rows[0] > 1 else 0
    return bool(abs(count * above.mean() - last) <= rounding + count * error + abs(last) / 1000)
