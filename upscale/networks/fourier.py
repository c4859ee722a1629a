"""The Fourier transform of length four, which makes a product with tied weights cheap.

It only adds and subtracts, so it serves arrays and the values of emitted code alike.
"""

from typing import Any

import numpy as np


def transformed(a: Any, b: Any, c: Any, d: Any) -> list[Any]:
    """From a feature's four turns to their sum, alternating sum, real part and imaginary part."""
    even, odd = a + c, b + d
    return [even + odd, even - odd, a - c, b - d]


def transformed_back(whole: Any, alternating: Any, real: Any, imaginary: Any) -> list[Any]:
    """The transpose. It undoes `transformed` once the weights have taken in `INVERSE`'s factors."""
    even, odd = whole + alternating, whole - alternating
    return [even + real, odd + imaginary, even - real, odd - imaginary]


_MATRIX = np.array(transformed(*np.eye(4, dtype=np.float32)))
INVERSE = _MATRIX / np.square(_MATRIX).sum(1, keepdims=True)  # parts × turns
