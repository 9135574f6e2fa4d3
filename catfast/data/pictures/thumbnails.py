"""Pictures of any size as a few grey pixels, by which they are compared."""

import numpy as np
from PIL import Image


def thumbnails(pictures: np.ndarray, side: int) -> np.ndarray:
    """From uint8 (N, H, W, C) to (N, side, side)."""
    count, _, width, channels = pictures.shape
    if not count:
        return np.empty((0, side, side), np.uint8)
    # One tall picture is quicker than many, and a box filter does not reach across their borders.
    rows = pictures.reshape((-1, width, 3) if channels == 3 else (-1, width))
    strip = Image.fromarray(rows).convert("L")
    # Pillow would order the two passes by the strip's height, and so round by the count.
    for height in (strip.height, count * side):
        strip = strip.resize((side, height), Image.Resampling.BOX)
    return np.asarray(strip).reshape(count, side, side)
