"""Calms the noise between frames, which a sharpening network would turn into flicker."""

import numpy as np

from upscale.images.pixels import Pixels

# A pixel holds back this share of a tiny change, less of a larger one, and none of real motion.
# Together they keep it within 3 levels of its true value.
_MOST_HELD = 0.6
_MOTION = 20  # levels of 255


def steadied(pixels: Pixels, before: Pixels) -> Pixels:
    """`before` is the last frame, itself steadied."""
    change = pixels.astype(np.float32) - before
    motion = _MOTION * np.iinfo(pixels.dtype).max / 255
    held = change * _MOST_HELD * np.maximum(1 - np.abs(change) / motion, 0)
    result: Pixels = (pixels - held.round()).astype(pixels.dtype)
    return result
