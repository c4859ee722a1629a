"""Resizing a picture that arrives, and leaves, as bands of rows."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image

from upscale.images.box import Box
from upscale.images.pixels import Pixels, Size, peak_of, quantised

KERNELS = {
    "nearest": Image.Resampling.NEAREST,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
}
SUPPORT = 3  # the widest kernel's radius
_PIXELS_AT_ONCE = 1 << 20


def resampled(
    bands: Iterable[Pixels], area: Box, size: Size, kernel: str, dtype: DTypeLike
) -> Iterator[Pixels]:
    """`area` of the picture, brought to `size`. Pixels outside it serve as the kernel's context."""
    top, left, bottom, right = area
    ratio = (bottom - top) / size[1]
    context = math.ceil(SUPPORT * max(ratio, 1)) + 1
    source = iter(bands)
    held, first = next(source), 0
    rows = max(_PIXELS_AT_ONCE // size[0], 16)
    for y in range(0, size[1], rows):
        count = min(rows, size[1] - y)
        upper, lower = top + y * ratio, min(top + (y + count) * ratio, bottom)
        start, stop = max(int(upper) - context, 0), int(lower) + context
        while first + len(held) < stop and (band := next(source, None)) is not None:
            dropped = min(start - first, len(held))
            held, first = np.concatenate([held[dropped:], band]), first + dropped
        window, box = (
            held[start - first : stop - first],
            (left, upper - start, right, lower - start),
        )
        result = np.empty((count, size[0], held.shape[2]), dtype)
        for channel in range(held.shape[2]):
            # Float planes, since Pillow has no 16-bit colour, and rounds 8 bits between its passes.
            plane = window[..., channel] * np.float32(peak_of(dtype) / peak_of(held.dtype))
            resized = Image.fromarray(plane).resize((size[0], count), KERNELS[kernel], box)
            result[..., channel] = quantised(np.array(resized), dtype)
        yield result
