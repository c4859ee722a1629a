"""Whole-number arithmetic that Python has no name for."""

import numpy as np
from numpy.typing import NDArray


def ceil_div[Counts: (int, NDArray[np.int64])](count: Counts, size: int) -> Counts:
    """How many pieces of `size` it takes to hold `count`."""
    return (count + size - 1) // size


def rounded_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple
