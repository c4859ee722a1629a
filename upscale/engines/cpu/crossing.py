"""Winograd's inner product: two additions in place of every second multiplication.

    (x0 + w1) · (x1 + w0)  =  x0·w0 + x1·w1  +  x0·x1  +  w0·w1

The third term is the same for every row, and the last for every pixel, so taking them off again
costs little. In integers the result is exact. It pays where the adders would otherwise stand idle.

The rows above and below a pixel are crossed. Its own row has a 3×3 layer's few large weights.
"""

import numpy as np

from upscale.engines.cpu.emit import INT16, INT32, Value
from upscale.engines.cpu.numbers import Bits, pair_products

MOST_FACTOR = 4095  # an operand and a weight must add up within 16 bits
PERIOD = 3  # lines; crossing the first two of them keeps all the pipes busy


def crossed(operands: tuple[Value, Value], weights: tuple[Value, Value]) -> Value:
    left, right = (
        (x.as_lanes(INT16) + w.as_lanes(INT16)).as_lanes(INT32)
        for x, w in zip(operands, weights[::-1], strict=True)
    )
    return pair_products(left, right)


def excess_of_weights(lines: Bits) -> Bits:
    """The sum of `w0·w1` along the last axis. It may wrap around, as the sums then do."""
    levels = lines.view(np.int16).astype(np.int64).reshape(*lines.shape[:-1], -1, PERIOD, 2)
    excess: Bits = (levels[..., 0, :] * levels[..., 1, :]).sum((-2, -1)).astype(np.uint32)
    return excess
