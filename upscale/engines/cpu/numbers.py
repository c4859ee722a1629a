"""The formats in which the kernels' products take their operands. Sums are always fp32.

An operand is a 32-bit lane, which holds one number, or those of two neighbouring channels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from upscale.engines.cpu.emit import INT32, Value
from upscale.engines.cpu.target import Target


@dataclass(frozen=True)
class NumberFormat:
    """As it stands, fp32."""

    per_lane: ClassVar[int] = 1

    def packed(self, channels: Sequence[Value]) -> Value:
        """One operand from `per_lane` vectors of fp32."""
        return channels[0]

    def packed_weights(self, floats: NDArray[np.float32]) -> NDArray[np.uint32]:
        """As `packed`, for neighbours on the last axis."""
        return floats.view(np.uint32)

    def multiply_add(self, target: Target, a: Value, b: Value, total: Value) -> Value:
        return a.multiply_add(b, total)


class BFloat16(NumberFormat):
    """The upper half of an fp32."""

    per_lane = 2

    def packed(self, channels: Sequence[Value]) -> Value:
        bits = ir.VectorType(INT32, channels[0].type.count)
        low, high = (half.cast("bitcast", bits) + 0x8000 for half in channels)
        return (low >> 16) | (high & -0x10000)

    def packed_weights(self, floats: NDArray[np.float32]) -> NDArray[np.uint32]:
        rounded = (floats.view(np.uint32) + np.uint32(0x8000)) >> 16
        return (rounded[..., ::2] | rounded[..., 1::2] << 16).astype(np.uint32)

    def multiply_add(self, target: Target, a: Value, b: Value, total: Value) -> Value:
        if target.bf16_dot:
            halves = ir.VectorType(_BFloatType(), 2 * target.lanes)
            a, b = (operand.cast("bitcast", halves) for operand in (a, b))
            return a.code.intrinsic("llvm.x86.avx512bf16.dpbf16ps.512", total.type, total, a, b)
        for left, right in zip(_unpacked(a), _unpacked(b), strict=True):
            total = left.multiply_add(right, total)
        return total


FP32, BF16 = NumberFormat(), BFloat16()
BY_NAME = {"fp32": FP32, "bf16": BF16}


def _unpacked(pair: Value) -> list[Value]:
    bits = pair.cast("bitcast", ir.VectorType(INT32, pair.type.count))
    return [half.cast("bitcast", pair.type) for half in (bits & -0x10000, bits << 16)]


class _BFloatType(ir.HalfType):  # type: ignore[misc]
    """LLVM's bf16, which llvmlite has no class for."""

    def __new__(cls) -> "_BFloatType":
        return object.__new__(cls)

    def __str__(self) -> str:
        return "bfloat"
