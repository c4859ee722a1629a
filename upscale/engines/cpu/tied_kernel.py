"""A product of tied weights, in 5/16 of the multiply-adds.

In the order of its orbits, a tied matrix is made of 4×4 circulant blocks. A Fourier transform of
length four makes each block two real factors and a complex one, which takes three real products.
So the kernel turns each four inputs into five sums, multiplies these by five matrices that are a
quarter of the size each way, and turns each five results into four outputs.
"""

from dataclasses import dataclass

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from upscale.engines.cpu.emit import FLOAT, INT, INT32, Code, Value, Variable
from upscale.engines.cpu.kernels import (
    CACHE_LINE,
    GATHERED,
    OUT,
    PLUS,
    RECORD,
    TIMES,
    clear_right_border,
    finished,
)
from upscale.engines.cpu.numbers import NumberFormat
from upscale.engines.cpu.target import Target
from upscale.networks.fourier import transformed, transformed_back
from upscale.networks.symmetry import Orbits
from upscale.system.arithmetic import ceil_div

TIED_SHARE = 5 / 16
# From a circulant block's first row to the factors of the five sums.
_FACTORS = (
    np.array([[1, 1, 1, 1], [1, -1, 1, -1], [2, 0, -2, 0], [-2, 2, 2, -2], [2, 2, -2, -2]]) / 4
)
# From four biases to the five sums' first values.
_STARTS = np.array([[1, 1, 0, 2, 0], [1, -1, 0, 0, -2], [1, 1, 0, -2, 0], [1, -1, 0, 0, 2]]) / 4
_PARTS = len(_FACTORS)
_VECTORS = 2  # of pixels in a tile; with three, the panel and the prefetched lines overflow L1


def _five_sums(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    whole, alternating, real, imaginary = transformed(a, b, c, d)
    return [whole, alternating, real + imaginary, imaginary, real]


def _four_outputs(parts: list[Value]) -> list[Value]:
    return transformed_back(parts[0], parts[1], parts[2] + parts[3], parts[2] - parts[4])


@dataclass(frozen=True)
class TiedKernel:
    """The last addresses are the inputs, orbit by orbit. The thread's panel follows them."""

    rows: int  # orbits of outputs
    columns: int  # orbits of inputs
    numbers: NumberFormat
    times: bool
    slope: float | None
    plus: bool

    def packed(
        self, matrix: NDArray[np.float32], bias: NDArray[np.float32], orbits: Orbits, target: Target
    ) -> NDArray[np.uint32]:
        """For each group of orbits: the five parts' biases and weights, then the output planes."""
        group = self._group(target)
        factors = matrix[orbits.rows[:, 0]][:, orbits.columns] @ _FACTORS.T
        terms = np.zeros((self.rows, _PARTS, self._depth * self.numbers.per_lane), np.float32)
        terms[:, :, : self.columns] = factors.swapaxes(1, 2)
        starts = (bias[orbits.rows] @ _STARTS).astype(np.float32)[..., None].view(np.uint32)
        bits = np.concatenate([starts, self.numbers.packed_weights(terms)], 2)
        groups = self.rows // group
        weights = bits.reshape(groups, group, -1).swapaxes(1, 2).reshape(groups, -1)
        return np.hstack([weights, orbits.rows.astype(np.uint32).reshape(groups, -1)])

    def panel_bytes(self, target: Target) -> int:
        return _PARTS * (self._depth + self._group(target)) * _VECTORS * 4 * target.lanes

    def emit(self, target: Target) -> str:
        code = Code(2)
        step, addresses = code.fields(code.arguments[0], RECORD), code.arguments[1]
        end, width = addresses + step["entries"] * 8, _VECTORS * 4 * target.lanes
        panel = (end + (CACHE_LINE - 1)) & -CACHE_LINE
        with code.count(step["left"], step["right"], width) as start:
            x = start.at_most(step["right"] - width)  # an odd last vector repeats the one before
            self._gather(target, end - 32 * self.columns, x, panel)
            self._multiply(target, step, x, panel)
        clear_right_border(code, step, addresses.item(OUT), code.value(4 * self.rows))
        return code.finish()

    @property
    def _depth(self) -> int:
        return ceil_div(self.columns, self.numbers.per_lane)

    def _group(self, target: Target) -> int:
        """The orbits in a register tile: the most that leave room for the operands."""
        most = (target.registers - 1) // _VECTORS - 1
        return max(group for group in range(1, most + 1) if self.rows % group == 0)

    def _gather(self, target: Target, planes: Value, x: Value, panel: Value) -> None:
        """Fill the panel: a tile of pixels for each part and orbit of inputs."""
        size, vector = 4 * target.lanes, ir.VectorType(FLOAT, target.lanes)
        with x.code.count(0, self._depth) as k:
            per_lane = self.numbers.per_lane
            orbits = [k * per_lane]
            orbits += [(k * per_lane + i).at_most(self.columns - 1) for i in range(1, per_lane)]
            fours = [[(planes + orbit * 32).item(i) + x for i in range(4)] for orbit in orbits]
            line = panel + k * (_VECTORS * size)
            for v in range(_VECTORS):
                sums = [_five_sums(*((p + v * size).load(vector) for p in four)) for four in fours]
                for part, values in enumerate(zip(*sums, strict=True)):
                    place = line + (part * self._depth * _VECTORS + v) * size
                    place.store(self.numbers.packed(values))

    def _multiply(self, target: Target, step: dict[str, Value], x: Value, panel: Value) -> None:
        code, addresses = x.code, x.code.arguments[1]
        group, size = self._group(target), 4 * target.lanes
        line = _VECTORS * size
        results = panel + _PARTS * self._depth * line
        weights, ahead = Variable(step["weights"]), Variable(addresses + 8 * GATHERED)
        last_ahead, rounds = ahead.value + step["prefetched"] * 8, self.rows // group * _PARTS
        share = (step["prefetched"] + (rounds - 1)) / rounds * 8
        rows = {slot: addresses.item(slot) + x for slot in (OUT, TIMES, PLUS)}
        with code.count(0, self.rows // group):
            with code.count(0, _PARTS) as part:
                stop = (ahead.value + share).at_most(last_ahead)
                with code.repeat(lambda: ahead.value < stop):
                    _prefetch_next_tile(ahead.value.load() + x, size)
                    ahead.value += 8
                sums = self._sums(target, panel + part * (self._depth * line), weights)
                for c, row in enumerate(sums):
                    for v, total in enumerate(row):
                        (results + part * line + (c * _PARTS * line + v * size)).store(total.value)
            with code.count(results, results + group * _PARTS * line, _PARTS * line) as five:
                planes = [(weights.value + 4 * i).load(INT32).cast("zext", INT) for i in range(4)]
                weights.value += 16
                self._finish(target, step, five, rows, planes)

    def _sums(self, target: Target, first: Value, weights: Variable) -> list[list[Variable]]:
        """One part's product for one group of orbits. It moves `weights` on."""
        group, size = self._group(target), 4 * target.lanes
        vector, line = ir.VectorType(FLOAT, target.lanes), _VECTORS * size
        unroll = max(count for count in range(1, 10) if self._depth % count == 0)

        def weight(index: int) -> Value:
            return (weights.value + 4 * index).load(FLOAT).spread(target.lanes)

        sums = [[Variable(weight(c)) for _ in range(_VECTORS)] for c in range(group)]
        weights.value += 4 * group
        with first.code.count(first, first + self._depth * line, unroll * line) as lines:
            for k in range(unroll):
                pixels = [(lines + (k * line + v * size)).load(vector) for v in range(_VECTORS)]
                for c, row in enumerate(sums):
                    factor = weight(k * group + c)
                    for total, source in zip(row, pixels, strict=True):
                        total.value = self.numbers.multiply_add(target, source, factor, total.value)
            weights.value += 4 * group * unroll
        return sums

    def _finish(
        self,
        target: Target,
        step: dict[str, Value],
        five: Value,
        rows: dict[int, Value],
        planes: list[Value],
    ) -> None:
        """Make one orbit's outputs from its five results."""
        size, vector = 4 * target.lanes, ir.VectorType(FLOAT, target.lanes)

        def places(slot: int, pitch: Value = step["pitch"]) -> list[Value]:
            result = [rows[slot] + plane * pitch for plane in planes]
            for address in result:
                _prefetch_next_tile(address, size, to_write=slot == OUT)
            return result

        times = places(TIMES, step["times_pitch"]) if self.times else []
        plus = places(PLUS) if self.plus else []
        out = places(OUT)
        for v in range(_VECTORS):
            parts = [(five + (part * _VECTORS + v) * size).load(vector) for part in range(_PARTS)]
            for c, total in enumerate(_four_outputs(parts)):
                result = finished(total, times, self.slope, plus, c, v * size)
                (out[c] + v * size).store(result)


def _prefetch_next_tile(address: Value, size: int, to_write: bool = False) -> None:
    for line in range(0, _VECTORS * size, CACHE_LINE):
        (address + ((_VECTORS + 1) * size + line)).prefetch(to_write)
