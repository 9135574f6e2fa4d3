"""Bringing pixels of more than 8 bits to 0..255, by one scale for all of a model's pictures."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from catfast.schema import Schema, Stored

_USUAL_WHITES = (1, 255, 65535)
_SLACK = 1e-3  # For rounding errors in pixels that are floats.
_SMALL = 16
"""Pictures that were normalised, or run from 0 to 1, stay below this."""
_ODD_PICTURES = 0.05


@dataclass(frozen=True)
class Levels(Stored):
    """Its functions raise ValueError for pixels that they cannot scale."""

    window: tuple[float, ...] = ()
    """The values of black and of white; empty if training saw only 8 bits."""
    guessed: bool = False
    """Whether the window is guessed for each array and file, as models of version 1 had it."""

    schema = Schema(window=tuple[float, ...], guessed=bool)

    @classmethod
    def fit(cls, extremes: np.ndarray) -> "Levels":
        """From the rows that `find_extremes` gave for the training pictures."""
        lowest, highest = float(extremes.min()), float(extremes.max())
        if not math.isfinite(highest - lowest):
            raise _unusable(lowest, highest)
        low = np.quantile(extremes[:, 1], _ODD_PICTURES, method="lower")
        high = np.quantile(extremes[:, 2], 1 - _ODD_PICTURES, method="higher")
        # Stray values must not squeeze the others into a few levels. They saturate instead.
        room = float(high - low) or math.inf
        black, white = max(lowest, float(low) - room), min(highest, float(high) + room)
        if top := _usual_white(lowest, highest):
            steps = extremes * (255 / top)
            loses_nothing = np.abs(steps - np.rint(steps)).max() < _SLACK
            if loses_nothing or white - black >= top / 2 or white == black:
                return cls((0, top))
        return cls((black, white if white > black else black + 1))

    @classmethod
    def guess(cls, blocks: Iterable[np.ndarray]) -> "Levels":
        """Whether these pixels, taken together, run from 0 to 1, to 255 or to 65,535."""
        extremes = np.concatenate([find_extremes(block) for block in blocks])
        refuse_normalised(extremes)
        lowest, highest = extremes.min(), extremes.max()
        if not (top := _usual_white(lowest, highest)):
            raise _unusable(lowest, highest)
        return cls((0, top))

    def to_uint8(self, pictures: np.ndarray) -> np.ndarray:
        """Each picture's result depends on that picture alone. 8-bit ones stay as they are."""
        if pictures.dtype == np.uint8 or pictures.size == 0:
            return pictures.astype(np.uint8, copy=False)
        highest = pictures.max(axis=tuple(range(1, pictures.ndim)), keepdims=True)
        low, high = float(pictures.min()), float(highest.max())
        black, white = self.window or (0, _white_by_type(highest))
        is_usual = not self.window or (black == 0 and white in _USUAL_WHITES)
        if not math.isfinite(high - low) or (is_usual and not _usual_white(low, high)):
            raise _unusable(low, high)
        if self.window == (0, 1):  # A picture that was not divided by 255 would be all white.
            white = np.where(highest < _SMALL, 1, _white_by_type(highest))
        shifted = np.subtract(pictures, black, dtype=np.result_type(pictures, np.float32))
        scaled = np.multiply(shifted, 255 / (white - black), dtype=np.float32)
        return np.rint(scaled, out=scaled).clip(0, 255, out=scaled).astype(np.uint8)


EIGHT_BITS = Levels()


def find_extremes(pictures: np.ndarray) -> np.ndarray:
    """For each picture its least value, its least and greatest but for hot pixels, its greatest."""
    values = pictures.reshape(len(pictures), -1)
    last = values.shape[1] - 1
    stray = min(2 + last // 10_000, last // 2)
    # NumPy sorts with vector instructions, so this is quicker than a partition.
    return np.sort(values)[:, [0, stray, last - stray, last]].astype(float)


def refuse_normalised(extremes: np.ndarray) -> None:
    """Nothing tells how to normalise the photos that the model will be given later."""
    lowest, highest = extremes.min(), extremes.max()
    is_small = max(-lowest, highest) < _SMALL and (extremes != np.rint(extremes)).any()
    if is_small and _usual_white(lowest, highest) != 1:
        raise _unusable(lowest, highest)


def _usual_white(lowest: float, highest: float) -> int | None:
    fitting = (top for top in _USUAL_WHITES if lowest >= -_SLACK and highest <= top + _SLACK)
    return next(fitting, None)


def _white_by_type(highest: np.ndarray) -> np.ndarray:
    """For pictures with these greatest values, when training gave no window."""
    is_deep = (highest > 255 + _SLACK) | (highest.dtype.type is np.uint16)
    is_unit = (highest <= 1 + _SLACK) & (highest.dtype.kind in "bf")
    return np.select([is_deep, is_unit], [65535, 1], 255)


def _unusable(lowest: float, highest: float) -> ValueError:
    return ValueError(
        f"pixel values run from {lowest:g} to {highest:g}, not from 0 to 1, to 255 or to 65,535"
    )
