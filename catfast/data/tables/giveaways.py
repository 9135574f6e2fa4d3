"""Columns that alone all but decide the label, as one written after the outcome does."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from catfast.data.tables.columns import FEW_VALUES, value_codes
from catfast.data.tables.ngrams import NO_WORD
from catfast.data.tables.table import Table, is_text
from catfast.errors import listing

_FEWEST = 10
"""With fewer rows of a class, a column may separate them by chance."""
_MOST_ERRORS = 0.06
"""As a share of the errors of always answering the larger class."""
_TRIAL, _CHARACTERS = 200, 2000


def giveaways(parsed: Table, targets: np.ndarray) -> dict[str, str]:
    classes = [np.flatnonzero(targets == target) for target in (0, 1)]
    fewer = min(map(len, classes))
    if fewer < _FEWEST:
        return {}
    # A few rows of each class clear most columns.
    count = min(fewer, _TRIAL)
    trial = np.concatenate([rows[:: len(rows) // count][:count] for rows in classes])
    found = {}
    for name, column in parsed.columns.items():
        subject = "it"
        if is_text(column):
            subject, column = _best_clue(column, trial, targets[trial])
        if pa.types.is_timestamp(column.type):
            column = column.cast(pa.int64()).cast(pa.float64(), safe=False)
        if _errors(column.take(trial), targets[trial])[0] > 4 * _MOST_ERRORS * count:
            continue
        errors, lone = _errors(column, targets)
        if errors + lone <= _MOST_ERRORS * fewer:
            right = f"{len(targets) - errors:,} of the {len(targets):,} training rows"
            found[name] = f"{subject} alone gets {right} right."
    return found


def _best_clue(texts: pa.Array, trial: np.ndarray, labels: np.ndarray) -> tuple[str, pa.Array]:
    """Being blank or holding some word, whichever tells the trial rows apart best."""
    signs, sample = 2.0 * labels - 1, pc.utf8_slice_codeunits(texts.take(trial), 0, _CHARACTERS)
    lists = pc.split_pattern_regex(pc.utf8_lower(sample), NO_WORD).to_pylist()
    leads: Counter[str] = Counter()
    for sign, words in zip(signs.tolist(), lists, strict=True):
        leads.update(dict.fromkeys(filter(None, words or ()), sign))
    word = max(leads, key=lambda each: abs(leads[each]), default="")
    if abs(leads[word]) <= max(abs(signs @ np.asarray(sample.is_valid())), len(trial) / 3):
        return "whether it is blank", texts.is_valid()
    pattern = f"(^|{NO_WORD}){word}($|{NO_WORD})"
    holds = pc.match_substring_regex(texts, pattern, ignore_case=True)
    return f"its word {listing([word])}", holds.fill_null(False)


def _errors(column: pa.Array, targets: np.ndarray) -> tuple[int, int]:
    """Those of the best rule on this column, and how many rows it gets right only by heart.

    The rule has an answer for each value or, among many numbers, for each side of a threshold.
    """
    if not pa.types.is_floating(column.type):
        values, codes = None, value_codes(column)
    else:
        values, codes = np.unique(column.to_numpy(zero_copy_only=False), return_inverse=True)
    sizes, positives = np.bincount(codes), np.bincount(codes, targets)
    wrong = np.minimum(positives, sizes - positives)
    if values is None or len(values) <= FEW_VALUES:
        return int(wrong.sum()), int((sizes == 1).sum())
    known = ~np.isnan(values)
    below = np.cumsum([positives[known], (sizes - positives)[known]], axis=1)
    sides = below.min(axis=0) + (below[:, -1:] - below).min(axis=0)
    return int(sides.min() + wrong[~known].sum()), 0
