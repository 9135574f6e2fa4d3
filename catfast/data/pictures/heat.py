"""Painting on a picture where a model found its evidence."""

import numpy as np
from PIL import Image

_CELLS = 16
_WARM, _HOT = np.array([235, 30, 30]), np.array([255, 235, 40])


def heat_map(evidence: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """From (h, w, channels) at any resolution to a smooth (height, width), from 0 to 1."""
    heat = Image.fromarray(evidence.sum(2, dtype=np.float32))
    # Single pixels are noise. What a neighbourhood says together is not.
    heat = heat.resize(
        (min(heat.width, _CELLS), min(heat.height, _CELLS)), Image.Resampling.BILINEAR
    )
    values = np.asarray(heat.resize(size[::-1], Image.Resampling.BICUBIC)).clip(min=0)
    values = (values - np.median(values)).clip(min=0)
    return values / max(values.max(), 1e-30)


def paint_heat(picture: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """The picture turns grey, so that none of its own colours can pass for heat."""
    heat = heat_map(evidence, picture.shape[:2])[..., None]
    colour, cover = _WARM + (_HOT - _WARM) * heat**2, (0.9 * heat).clip(max=0.6)
    return (picture.mean(2, keepdims=True) * (1 - cover) + colour * cover).astype(np.uint8)
