"""MATLAB's bicubic `imresize`, which made the inputs of every published score."""

import numpy as np
from numpy.typing import NDArray


def cubic_taps(size: int, new_size: int) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """For each new position, the old positions that it reads and their weights."""
    ratio = size / new_size
    stretch = max(ratio, 1.0)  # reducing widens the kernel
    centres = (np.arange(new_size)[:, None] + 0.5) * ratio - 0.5
    positions = np.floor(centres - 2 * stretch).astype(np.intp) + np.arange(int(4 * stretch) + 2)
    d = np.abs(centres - positions) / stretch
    near, far = 1.5 * d**3 - 2.5 * d**2 + 1, -0.5 * d**3 + 2.5 * d**2 - 4 * d + 2
    weights = np.where(d <= 1, near, np.where(d <= 2, far, 0))
    weights /= weights.sum(axis=1, keepdims=True)
    mirrored = np.concatenate([np.arange(size), np.arange(size)[::-1]])[positions % (2 * size)]
    used = weights.any(axis=0)
    return mirrored[:, used], weights[:, used]


def imresize(picture: NDArray[np.uint8], height: int, width: int) -> NDArray[np.uint8]:
    """Resize an H×W×C picture, height first, rounding to 8 bits after each pass."""
    for new_size in (height, width):
        positions, weights = cubic_taps(len(picture), new_size)
        total = np.zeros((new_size, *picture.shape[1:]))
        for tap in range(positions.shape[1]):
            total += picture[positions[:, tap]] * weights[:, tap, None, None]
        total += 0.5
        picture = np.ascontiguousarray(
            total.clip(0, 255, out=total).astype(np.uint8).swapaxes(0, 1)
        )
    return picture
