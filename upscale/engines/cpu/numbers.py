"""The formats in which the kernels' products take their operands.

An operand is a 32-bit lane, which holds one number, or those of two neighbouring channels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from upscale.engines.cpu.emit import FLOAT, INT16, INT32, Type, Value
from upscale.engines.cpu.target import Target

Floats = NDArray[np.float32]
Bits = NDArray[np.uint32]
INT16_LIMIT = 2**15 - 2  # a result beyond it may have been cut off


@dataclass(frozen=True)
class NumberFormat:
    """As it stands, fp32."""

    per_lane: ClassVar[int] = 1
    sum_type: ClassVar[Type] = FLOAT

    @property
    def for_adding(self) -> "NumberFormat":
        """The format in which a transform reads its inputs."""
        return FP32

    def addend(self, operand: Value, share: float) -> Value:
        """An operand, as a transform adds it to others. Only integers are cut to their `share`."""
        return operand

    def packed(self, channels: Sequence[Value]) -> Value:
        """One operand from `per_lane` vectors of fp32."""
        return channels[0]

    def packed_weights(self, floats: Floats) -> Bits:
        """As `packed`, for neighbours on the last axis."""
        return floats.view(np.uint32)

    def packed_sums(self, floats: Floats) -> Bits:
        return floats.view(np.uint32)

    def multiply_add(self, target: Target, a: Value, b: Value, total: Value) -> Value:
        return a.multiply_add(b, total)

    def spare_registers(self, target: Target) -> int:
        """Those that a multiply-add needs beside its operands and its sum."""
        return 0


class BFloat16(NumberFormat):
    """The upper half of an fp32. Sums are fp32."""

    per_lane = 2

    def packed(self, channels: Sequence[Value]) -> Value:
        low, high = (half.as_lanes(INT32) + 0x8000 for half in channels)
        return (low >> 16) | (high & -0x10000)

    def packed_weights(self, floats: Floats) -> Bits:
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


class Int16(NumberFormat):
    """Whole numbers of a channel's *unit*, which `fixed_point.py` chooses. Sums have 32 bits."""

    per_lane = 2
    sum_type = INT32

    @property
    def for_adding(self) -> NumberFormat:
        return self

    def addend(self, operand: Value, share: float) -> Value:
        return rounded_share(operand.as_lanes(INT16), share)

    def packed(self, channels: Sequence[Value]) -> Value:
        name = f"llvm.lrint.v{channels[0].type.count}i32"
        kind = ir.VectorType(INT32, channels[0].type.count)
        return self.narrowed(*(floats.code.intrinsic(name, kind, floats) for floats in channels))

    def narrowed(self, low: Value, high: Value) -> Value:
        """One operand from two vectors of 32-bit integers. What does not fit is saturated."""
        lanes = low.type.count
        name = {4: "sse2.packssdw.128", 8: "avx2.packssdw", 16: "avx512.packssdw.512"}[lanes]
        both = low.code.intrinsic(f"llvm.x86.{name}", ir.VectorType(INT16, 2 * lanes), low, high)
        # The instruction takes four from each vector in turn.
        return both.shuffled(
            [8 * (lane // 4) + lane % 4 + side for lane in range(lanes) for side in (0, 4)]
        )

    def packed_weights(self, floats: Floats) -> Bits:
        return np.rint(floats).astype(np.int16, order="C").view(np.uint32)

    def packed_sums(self, floats: Floats) -> Bits:
        return np.rint(floats).astype(np.int32).view(np.uint32)

    def multiply_add(self, target: Target, a: Value, b: Value, total: Value) -> Value:
        return total + pair_products(a, b)

    def spare_registers(self, target: Target) -> int:
        return 0 if target.int16_dot else 1


FP32, BF16, FIXED = NumberFormat(), BFloat16(), Int16()
BY_NAME = {"fp32": FP32, "bf16": BF16, "int16": FIXED}


def fastest_format(target: Target) -> NumberFormat:
    """bf16 is never that: where a processor has it, int16 is faster and more exact."""
    return FIXED if target.has_int16 else FP32


def pair_products(a: Value, b: Value) -> Value:
    """LLVM knows this shape as one instruction, x86's `pmaddwd`."""
    count = 2 * a.type.count
    left, right = (v.as_lanes(INT16).cast("sext", ir.VectorType(INT32, count)) for v in (a, b))
    products = left * right
    return products.shuffled(range(0, count, 2)) + products.shuffled(range(1, count, 2))


def rounded_share(levels: Value, share: float) -> Value:
    """16-bit integers times a number below 1."""
    name = {8: "ssse3.pmul.hr.sw.128", 16: "avx2.pmul.hr.sw", 32: "avx512.pmul.hr.sw.512"}
    factor = levels.code.value(round(share * 2**15), levels.type)
    return levels.code.intrinsic(f"llvm.x86.{name[levels.type.count]}", levels.type, levels, factor)


def shifted_down(sums: Value, bits: Value) -> Value:
    """By the instruction that takes a count for each lane. LLVM's own choice is slower."""
    name = {4: "avx2.psrav.d", 8: "avx2.psrav.d.256", 16: "avx512.psrav.d.512"}[sums.type.count]
    return sums.code.intrinsic(f"llvm.x86.{name}", sums.type, sums, bits)


def _unpacked(pair: Value) -> list[Value]:
    bits = pair.as_lanes(INT32)
    return [half.as_lanes(FLOAT) for half in (bits & -0x10000, bits << 16)]


class _BFloatType(ir.HalfType):  # type: ignore[misc]
    """LLVM's bf16, which llvmlite has no class for."""

    def __new__(cls) -> "_BFloatType":
        return object.__new__(cls)

    def __str__(self) -> str:
        return "bfloat"
