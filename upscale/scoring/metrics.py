"""PSNR and SSIM on the luma channel, as super-resolution papers compute them."""

import math

import numpy as np
from numpy.typing import NDArray

Plane = NDArray[np.float64]

SSIM_WINDOW = 11
LUMA = (0.299, 0.587, 0.114)
_LUMA_WEIGHTS = np.array(LUMA) * 219 / 255  # in the studio range
_GAUSSIAN = np.exp(-((np.arange(SSIM_WINDOW) - SSIM_WINDOW // 2) ** 2) / (2 * 1.5**2))
_GAUSSIAN /= _GAUSSIAN.sum()
_BLOCK = 32
# Filtering a block of rows is one small matrix product, several times faster than 11 passes.
_FILTER = np.array([np.pad(_GAUSSIAN, (row, _BLOCK - 1 - row)) for row in range(_BLOCK)])


def luma(picture: NDArray[np.uint8], border: int) -> Plane:
    """BT.601 Y of an RGB picture, unrounded, without `border` pixels on each side."""
    inner = picture[border : picture.shape[0] - border, border : picture.shape[1] - border]
    y: Plane = 16 + inner @ _LUMA_WEIGHTS
    return y


def psnr(a: Plane, b: Plane) -> float:
    error = float(np.mean(np.square(a - b)))
    return 10 * math.log10(255**2 / error) if error else math.inf


def ssim(a: Plane, b: Plane) -> float:
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    total = 0.0
    for top in range(0, len(a) - SSIM_WINDOW + 1, _BLOCK):
        x, y = (plane[top : top + _BLOCK + SSIM_WINDOW - 1] for plane in (a, b))
        mean_x, mean_y, squares, product = (
            _blur_rows(_blur_rows(plane).T) for plane in (x, y, x * x + y * y, x * y)
        )
        cross, own = mean_x * mean_y, mean_x**2 + mean_y**2
        likeness = (2 * cross + c1) * (2 * (product - cross) + c2)
        total += float(np.sum(likeness / ((own + c1) * (squares - own + c2))))
    return total / math.prod(side - SSIM_WINDOW + 1 for side in a.shape)


def _blur_rows(plane: Plane) -> Plane:
    blurred = np.empty((len(plane) - SSIM_WINDOW + 1, plane.shape[1]))
    for top in range(0, len(blurred), _BLOCK):
        rows = plane[top : top + _FILTER.shape[1]]
        blurred[top : top + _BLOCK] = _FILTER[: len(rows) - SSIM_WINDOW + 1, : len(rows)] @ rows
    return blurred
