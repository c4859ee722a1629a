"""One convolution under training: its kernels, their memory, and what one pass leaves the next."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from upscale.engines.cpu.jit import Kernel, address_of
from upscale.engines.cpu.target import Target
from upscale.engines.cpu.training_kernels import ADDRESSES, BackwardKernel, ForwardKernel, Geometry

Floats = NDArray[np.float32]
Scratch = dict[Geometry, dict[str, NDArray[np.generic]]]
_ALIGNMENT = 64
_RECORD = np.dtype([(name, np.int64) for name in ADDRESSES])


class TrainingLayer:
    """Maps are passed by address. Equal layers share their `scratch`, so it stays in the cache."""

    def __init__(self, shape: Geometry, target: Target, scratch: Scratch) -> None:
        self.shape, self._target = shape, target
        if shape not in scratch:
            scratch[shape] = _scratch(shape)
        self._totals = _zeros((shape.gathered + 1) * shape.padded(shape.outputs), np.float32)
        self._totals = self._totals.reshape(shape.gathered + 1, -1)
        self._buffers = scratch[shape] | {
            "saved": _zeros(shape.patches * shape.saved_bytes, np.uint8),
            "signs": _zeros(shape.patches * shape.pixels * shape.sign_bytes, np.uint8),
            "units": _zeros(shape.patches, np.float32),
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
        # Views, which each backward pass fills anew.
        self.weight_gradient = (
            totals[:-1].reshape(size, size, shape.inputs, -1).transpose(3, 2, 0, 1)
        )
        self.bias_gradient = totals[-1]

    def forward(self, x: int, y: int, weight: int, bias: int | None, plus: int | None) -> None:
        record = self._record
        record["x"], record["y"], record["weight"] = x, y, weight
        record["bias"], record["plus"] = bias or 0, plus or 0
        self._forward(bool(bias), bool(plus))(self._address)

    def backward(self, dy: int, dx: int | None, adding: bool) -> None:
        """The weight must still be where the forward pass found it."""
        self._record["y"], self._record["x"] = dy, dx or 0
        self._totals.fill(0)
        self._backward(bool(dx), adding)(self._address)

    def _compiled(self, kernel: Kernel) -> Callable[[int], None]:
        return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address_of(kernel, self._target))


def _zeros(count: int, kind: type[np.generic]) -> NDArray[np.generic]:
    room = np.zeros(count * np.dtype(kind).itemsize + _ALIGNMENT, np.uint8)
    return (
        room[-room.ctypes.data % _ALIGNMENT :].view(np.uint8)[: len(room) - _ALIGNMENT].view(kind)
    )


def _scratch(shape: Geometry) -> dict[str, NDArray[np.generic]]:
    inputs, outputs = shape.padded(shape.inputs), shape.padded(shape.outputs)
    forward, backward = _weight_orders(shape)
    return {
        "forward_order": forward,
        "backward_order": backward,
        "levels": _zeros(shape.gathered * shape.outputs + shape.lanes + 1, np.int16),
        "packed": _zeros(max(len(forward), len(backward)), np.int16),
        "dy_levels": _zeros(shape.area(2 * shape.half) * outputs, np.int16),
        "dy_pairs": _zeros(shape.half * shape.width * outputs, np.int32),
        "x_pairs": _zeros(shape.area(shape.half) * inputs, np.int32),
        "unshifted": _zeros(shape.area(shape.height) * shape.inputs * shape.shifts, np.float32),
    }


def _weight_orders(shape: Geometry) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Where each pass's packed weights lie in the flat tensor, counted from 1. 0 is a zero."""

    def packed(matrices: list[NDArray[np.int64]]) -> NDArray[np.int64]:
        """Each matrix is results × terms; a line holds two terms for every result."""
        lines = []
        for matrix in matrices:
            results, terms = matrix.shape
            whole = np.pad(matrix, ((0, shape.padded(results) - results), (0, terms % 2)))
            lines.append(whole.reshape(len(whole), -1, 2).swapaxes(0, 1).ravel())
        return np.concatenate(lines)

    planes = shape.gathered // shape.inputs
    numbers = 1 + np.arange(shape.outputs * shape.gathered, dtype=np.int64)
    by_plane = np.moveaxis(numbers.reshape(shape.outputs, shape.inputs, planes), 2, 0)
    by_tap = [by_plane[i % planes][:, tap.channels] for i, tap in enumerate(shape.taps)]
    return packed(by_tap), packed([plane.T for plane in by_plane])
