"""Telling pictures that are unlike all those of training, for which an answer means little."""

import math
from dataclasses import dataclass

import numpy as np

from catfast.data.disk import BLOCK_BYTES, Pixels, blocks
from catfast.data.pictures.pixels import Pictures
from catfast.data.pictures.thumbnails import thumbnails
from catfast.errors import OnNotice
from catfast.schema import Schema, Stored

_WORDS = np.array([["darker", "brighter"], ["flatter", "harsher"], ["grainier", "smoother"]])
"""For a picture below and above the range of each measure."""
_SIDE, _CELLS = 32, 8
_LEAST_MARGIN, _CROWD_MARGIN = 0.4, 0.1
_FEWEST_PICTURES = 10
_MOST_NAMED = 5


@dataclass(frozen=True)
class Span(Stored):
    """Of one measure, over the training pictures."""

    low: float
    high: float
    margin: float
    """Hardly any other picture of their source lies further out than this."""

    schema = Schema(low=float, high=float, margin=float)


def measure_spans(pixels: Pixels) -> tuple[Span, ...]:
    if len(pixels) < _FEWEST_PICTURES:
        return ()
    measures = _measures(pixels)
    # The fewer the pictures, the more of their source's range they miss.
    margins = np.ptp(measures, axis=0) * (0.15 + 5 / math.sqrt(len(pixels)))
    spans = np.column_stack([measures.min(0), measures.max(0), margins.clip(_LEAST_MARGIN)])
    return tuple(Span(*span) for span in spans.round(2).tolist())


def _measures(pixels: Pixels) -> np.ndarray:
    """Brightness, contrast, and the share of the contrast that is not fine grain.

    They are logarithms, or the range of ordinary photos would leave no room at either end.
    """
    found = []
    for block in blocks(pixels, 1 + BLOCK_BYTES // max(8 * _SIDE**2, math.prod(pixels.shape[1:]))):
        small = thumbnails(block, _SIDE)
        coarse = thumbnails(small[..., None], _CELLS).astype(np.float32)
        mean, contrast = coarse.mean((1, 2)), small.std((1, 2), np.float32) + 1
        found.append([(mean + 2) / (257 - mean), contrast, (coarse.std((1, 2)) + 1) / contrast])
    return np.log(np.hstack(found).T.astype(float))


class Strangers:
    """Watches pictures go by, to name in one notice those that lie far outside the spans."""

    def __init__(self, spans: tuple[Span, ...]) -> None:
        self._limits = np.array([(span.low, span.high) for span in spans])
        self._margins = np.array([[span.margin] for span in spans])
        self._seen, self._far, self._named = 0, 0, list[str]()
        self._outside = np.zeros(_WORDS.shape, int)

    def watch(self, pictures: Pictures) -> None:
        if not len(self._limits) or not len(pictures):
            return
        excess = (_measures(pictures.pixels)[:, :, None] - self._limits) * [-1, 1]
        is_far = excess > self._margins
        rows = np.flatnonzero(is_far.any(axis=(1, 2)))
        for row in rows[: _MOST_NAMED - len(self._named)]:
            self._named.append(f"{pictures.names[row]} ({', '.join(_WORDS[is_far[row]])})")
        self._seen, self._far = self._seen + len(pictures), self._far + len(rows)
        self._outside += (excess > _CROWD_MARGIN).sum(axis=0)

    def report(self, notice: OnNotice) -> None:
        # What is no surprise in one picture is one in most of them.
        shifts = _WORDS[2 * self._outside > self._seen] if self._seen >= _FEWEST_PICTURES else ()
        if len(shifts) and self._far < self._seen:
            notice(
                f"Most of these {self._seen:,} pictures are {' and '.join(shifts)} than all the "
                "training data, so their answers may mean little."
            )
        if self._far:
            more = self._far - len(self._named)
            notice(
                "Far from the training data, so the answer may mean little: "
                f"{'; '.join(self._named)}{f'; and {more:,} more' if more else ''}."
            )
