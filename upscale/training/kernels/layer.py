"""One convolution under training: its kernels, their memory, and what one pass leaves the next."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from upscale.engines.cpu.jit import Kernel, address_of
from upscale.engines.cpu.target import Target
from upscale.engines.cpu.workspace import aligned_zeros
from upscale.training.kernels.convolution import ADDRESSES, BackwardKernel, ForwardKernel, loops_for
from upscale.training.kernels.geometry import Geometry

Scratch = dict[Geometry, dict[str, NDArray[np.generic]]]
_RECORD = np.dtype([(name, np.int64) for name in ADDRESSES])


class TrainingLayer:
    """Tensors come as addresses, 0 for none. Equal layers share `scratch`, to keep it in cache."""

    def __init__(self, shape: Geometry, target: Target, scratch: Scratch) -> None:
        self.shape, self._target = shape, target
        if shape not in scratch:
            scratch[shape] = _scratch(shape)
        totals = aligned_zeros((shape.gathered + 1) * shape.padded(shape.outputs), np.float32)
        self._totals = totals.reshape(shape.gathered + 1, -1)
        self._buffers: dict[str, NDArray[np.generic]] = scratch[shape] | {
            "saved": aligned_zeros(shape.patches * shape.saved_bytes, np.uint8),
            "signs": aligned_zeros(shape.patches * shape.pixels * shape.sign_bytes, np.uint8),
            "units": aligned_zeros(shape.patches, np.float32),
            "dw": self._totals,
            "db": self._totals[-1],
        }
        self._table = np.zeros(1, _RECORD)
        self._record, self._address = self._table[0], self._table.ctypes.data
        for name, buffer in self._buffers.items():
            self._record[name] = buffer.ctypes.data
        self._forward = cache(lambda *flags: self._compiled(ForwardKernel(shape, *flags)))
        self._backward = cache(lambda *flags: self._compiled(BackwardKernel(shape, *flags)))
        size = 1 if shape.shifts else 2 * shape.radius + 1
        totals = self._totals[:, : shape.outputs]
        # Views, to which each backward pass adds.
        self.weight_gradient = (
            totals[:-1].reshape(size, size, shape.inputs, -1).transpose(3, 2, 0, 1)
        )
        self.bias_gradient = totals[-1]

    def clear_gradients(self) -> None:
        self._totals.fill(0)

    def forward(self, x: int, y: int, weight: int, bias: int, plus: int) -> None:
        record = self._record
        record["x"], record["y"], record["weight"] = x, y, weight
        record["bias"], record["plus"] = bias, plus
        self._forward(bool(bias), bool(plus))(self._address)

    def backward(self, dy: int, dx: int, adding: bool) -> None:
        """The weight must still be where the forward pass found it."""
        self._record["y"], self._record["x"] = dy, dx
        self._backward(bool(dx), adding)(self._address)

    def _compiled(self, kernel: Kernel) -> Callable[[int], None]:
        return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address_of(kernel, self._target))


def _scratch(shape: Geometry) -> dict[str, NDArray[np.generic]]:
    inputs, outputs = shape.padded(shape.inputs), shape.padded(shape.outputs)
    forward, backward = (loops_for(shape).weight_order(shape, way) for way in (False, True))
    return {
        "forward_order": forward,
        "backward_order": backward,
        "levels": aligned_zeros(shape.gathered * shape.outputs + shape.lanes + 1, np.int16),
        "packed": aligned_zeros(max(len(forward), len(backward)), np.int16),
        "dy_levels": aligned_zeros(shape.area(2 * shape.half) * outputs, np.int16),
        "dy_pairs": aligned_zeros(shape.half * shape.width * outputs, np.int32),
        "x_pairs": aligned_zeros(shape.area(shape.half) * inputs, np.int32),
        "unshifted": aligned_zeros(
            shape.area(shape.height) * shape.inputs * shape.shifts, np.float32
        ),
    }
