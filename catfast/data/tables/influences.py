"""Which columns and words matter to a model, and in which direction."""

from itertools import groupby

import numpy as np
import pyarrow.compute as pc

from catfast.data.protocol import Influence
from catfast.data.tables.credit import Credit
from catfast.data.tables.encoders.base import Quantities
from catfast.data.tables.reasons import LEAST_EFFECT, Effects
from catfast.data.tables.table import Table
from catfast.data.text import Coded

_MOST_COLUMNS, _MOST_VALUES, _MOST_WORDS = 20, 4, 20
_ROWS_OF_A_CLASS, _BYTES_OF_A_CLASS = 1000, 1 << 19
_CUTS = np.array([0, 0.02, *np.arange(1, 12) / 12, 0.98])
_SLIGHT = 0.15
"""As a share of a column's widest effect."""
_LEAST_EXPLAINED = 0.25
"""If a column's own values explain less of its effects' variance, other columns decide."""

Ranked = list[tuple[float, str]]


def sample_rows(table: Table, targets: np.ndarray) -> np.ndarray:
    """As many of each class, if there are, so that the words of a rare one show."""
    size = sum(column.nbytes for column in table.columns.values())
    count = int(np.clip(_BYTES_OF_A_CLASS * len(table) / size, 100, _ROWS_OF_A_CLASS))
    order = np.random.default_rng(0).permutation(len(table))
    return np.concatenate([order[targets[order] == label][:count] for label in (0, 1)])


def influences(effects: Effects) -> list[Influence]:
    centred = effects.sums - effects.sums.mean(axis=0)
    sizes, found = np.abs(centred).mean(axis=0), []
    for index in np.argsort(-sizes, kind="stable")[:_MOST_COLUMNS].tolist():
        if sizes[index] < LEAST_EFFECT:
            break
        encoder, title = effects.parts[index]
        if index in effects.words:
            ranked, most = _of_words(effects.words[index]), _MOST_WORDS
        else:
            levels = encoder.levels(effects.table, title, effects.options)
            ranked, most = _of_levels(levels, centred[:, index]), _MOST_VALUES
        ranked.sort(key=lambda item: -abs(item[0]))
        sides = ([text for score, text in ranked if score * sign > 0][:most] for sign in (1, -1))
        name = f"{encoder.name} ({title})" if title else encoder.name
        found.append(Influence(name, float(sizes[index]), next(sides), next(sides)))
    return found


def _of_words(credit: Credit) -> Ranked:
    """By the sum of its effects "the" would lead, and by their mean a word that one row has."""
    words = pc.utf8_lower(credit.words.dictionary_decode()).dictionary_encode()
    counts, means = _means(words.indices.to_numpy(), credit.effects)
    return list(zip((means * counts**0.75).tolist(), words.dictionary.to_pylist(), strict=True))


def _of_levels(levels: Coded | Quantities, effects: np.ndarray) -> Ranked:
    coded, bins = (levels, []) if isinstance(levels, Coded) else _binned(levels)
    counts, means = _means(coded.codes, effects)
    explained = counts @ means**2 / (effects @ effects)
    if explained < _LEAST_EXPLAINED:
        return []
    scores = np.where(np.abs(means) > _SLIGHT * effects.std(), means * np.sqrt(counts), 0)
    named = list(zip(scores.tolist(), (v or "(missing)" for v in coded.values), strict=False))
    if isinstance(levels, Coded) or len(bins) < 3:
        return named
    curve, apart = means[: len(bins)], named[len(bins) :]
    slack = _SLIGHT * np.ptp(curve)
    for sign in (1, -1):
        if (np.maximum.accumulate(sign * curve) - sign * curve).max() < slack:
            score = sign * np.ptp(curve) * np.sqrt(len(effects))
            return [(-score, levels.ends[0]), (score, levels.ends[1]), *apart]
    # It rises and falls, so it is told by stretches of one sign.
    for _, run in groupby(range(len(bins)), key=lambda index: np.sign(scores[index])):
        members = list(run)
        stretch = _stretch(levels, bins[members[0]][0], bins[members[-1]][1])
        apart.append((scores[members].sum(), stretch))
    return apart


def _binned(levels: Quantities) -> tuple[Coded, list[tuple[float, float]]]:
    """The first values are bins, whose ends are returned too. Then come the codes and blanks."""
    values = levels.values
    is_plain = ~np.isnan(values) & ~np.isin(values, levels.codes)
    ordered = np.sort(values[is_plain])
    lows = np.unique(ordered)
    if len(lows) > len(_CUTS):  # By the different values too, for columns that are mostly 0.
        lows = np.union1d(*(each[(_CUTS * len(each)).astype(int)] for each in (ordered, lows)))
    highs = ordered[np.searchsorted(ordered, np.append(lows[1:], np.inf)[: len(lows)]) - 1]
    bins = list(zip(lows.tolist(), highs.tolist(), strict=True))
    others, places = np.unique(values[~is_plain], return_inverse=True)
    codes = np.searchsorted(lows, values, side="right") - 1
    codes[~is_plain] = len(bins) + places
    names = [_stretch(levels, *ends) for ends in bins]
    names += ["" if np.isnan(value) else levels.show(value) for value in others.tolist()]
    return Coded(tuple(names), codes), bins


def _stretch(levels: Quantities, low: float, high: float) -> str:
    return " to ".join(dict.fromkeys(map(levels.show, (low, high))))


def _means(codes: np.ndarray, effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    counts = np.bincount(codes)
    return counts, np.bincount(codes, effects) / np.maximum(counts, 1)
