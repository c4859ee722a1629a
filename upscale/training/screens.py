"""Inputs as a screen has them: clean, but far sharper than any bicubic reduction.

A network that has never seen such edges sharpens them further, into ghost lines and fringes.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from PIL import Image

from upscale.images.pixels import Pixels

_UNSMOOTHED_SHARE = 0.3
_FULL_CONTRAST_SHARE = 0.3
_LEAST_CONTRAST = 64  # levels; stretching less would make a texture out of nothing


def screen_pair(drawing: Pixels, scale: int, random: Generator) -> tuple[Pixels, Pixels]:
    """An input and its truth. Some are made black on white, or white on black."""
    large, kind = Image.fromarray(drawing), random.random()
    grey = np.asarray(large.convert("L"), np.float32)
    if kind > _UNSMOOTHED_SHARE + _FULL_CONTRAST_SHARE or np.ptp(grey) < _LEAST_CONTRAST:
        return np.array(large.reduce(scale)), drawing
    grey = (grey - grey.min()) * (255 / np.ptp(grey))
    if random.random() < 0.5:
        grey = 255 - grey
    large = Image.fromarray(grey.round().astype(np.uint8)).convert("RGB")
    small = np.array(large.reduce(scale))
    if kind < _UNSMOOTHED_SHARE:
        small = np.where(small > random.integers(100, 156), 255, 0).astype(np.uint8)
        return small, _without_lost_strokes(np.array(large), small, scale)
    return small, np.array(large)


def _without_lost_strokes(truth: Pixels, small: Pixels, scale: int) -> Pixels:
    """Thin strokes that the input has lost would teach a faint guess at them: a ghost."""
    around = sliding_window_view(np.pad(small[..., 0], 1, "edge"), (3, 3))
    plain = around.min((2, 3)) == around.max((2, 3))
    plain, small = (array.repeat(scale, 0).repeat(scale, 1) for array in (plain, small))
    truth[plain] = small[plain]
    return truth
