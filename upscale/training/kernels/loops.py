"""The loops that the forward and backward kernels are made of."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from upscale.engines.cpu.emit import FLOAT, INT16, INT32, Code, Value, Variable
from upscale.engines.cpu.numbers import pair_products
from upscale.engines.cpu.record import CACHE_LINE
from upscale.engines.cpu.target import Target
from upscale.networks.operations import Tap
from upscale.system.arithmetic import ceil_div
from upscale.training.kernels.geometry import Geometry

LEVELS = 4095
_MOST_SUM = 2**31 - 1
MOST_PAIRS = _MOST_SUM // (2 * LEVELS**2)
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float's lowest bits


class Sums(NamedTuple):
    """One vector of a register tile. Its place is from the tile's corner."""

    row: int
    channel: int
    used: int  # lanes
    value: Value


Finish = Callable[[Value, Value, list[Sums]], None]  # a tile's first row and channel, and its sums
Order = NDArray[np.int64]
Adjust = Callable[
    [Value, Value, Value], Value
]  # of a pixel's number, a channel and the floats there


class Loops:
    _growth = 1  # of the largest number, on the way from floats to levels

    def __init__(self, code: Code, shape: Geometry, target: Target) -> None:
        self.code, self._shape, self._registers = code, shape, target.registers
        self._lanes = shape.lanes
        self._floats, self._sums = (ir.VectorType(kind, shape.lanes) for kind in (FLOAT, INT32))
        self.places = code.table(shape.places(shape.height))

    def load(self, address: Value, count: int) -> Value:
        """`count` floats, and then zeros."""
        floats = address.load(ir.VectorType(FLOAT, count))
        return floats.shuffled([min(lane, count) for lane in range(self._lanes)])

    def store(self, address: Value, floats: Value, count: int) -> None:
        address.store(floats.shuffled(range(count)))

    def quantise(
        self, batch: Value, patch: Value, levels: Value, adjust: Adjust | None = None
    ) -> Value:
        """Quantise a patch of x, or with `adjust` of dy, to 16 bits, and return the scale."""
        code, shape = self.code, self._shape
        channels = shape.outputs if adjust else shape.inputs
        source = batch + patch * (4 * shape.pixels * channels)
        unit, scale = self._unit(source, shape.pixels * channels, LEVELS // self._growth)
        with code.count(0, shape.pixels) as pixel:
            origin = source + pixel * (4 * channels)
            destination = levels + self.places.item(pixel) * (2 * shape.padded(channels))

            def read(first: Value, count: int) -> Value:
                floats = self.load(origin + first * 4, count)
                return adjust(patch * shape.pixels + pixel, first, floats) if adjust else floats

            for first, floats in self._to_round(read, origin, pixel, backward=bool(adjust)):
                (destination + first * 2).store(self._rounded(floats, scale))
        return unit

    def _to_round(
        self, read: Callable[[Value, int], Value], origin: Value, pixel: Value, backward: bool
    ) -> Iterator[tuple[Value, Value]]:
        """One pixel's vectors, each with its first channel among the levels."""
        channels = self._shape.outputs if backward else self._shape.inputs
        for start, size in self._pieces(channels, 8 * self._lanes):
            for offset, count in self._vectors(size):
                yield start + offset, read(start + offset, count)

    def pack(self, at: dict[str, Value], backward: bool) -> Value:
        """Round the weights and put them in order. Return what one level is worth."""
        code, shape = self.code, self._shape
        count, order = shape.gathered * shape.outputs, self.weight_order(shape, backward)
        most = min(_MOST_SUM // (2 * len(self._steps(backward)) * LEVELS), 2**15 - 1)
        unit, scale = self._unit(at["weight"], count, most)
        for first, size in self._pieces(count, self._lanes):
            floats = self.load(at["weight"] + first * 4, size)
            (at["levels"] + 2 + first * 2).store(self._rounded(floats, scale))
        with code.count(0, len(order)) as index:
            place = at["backward_order" if backward else "forward_order"].item(index)
            (at["packed"] + index * 2).store((at["levels"] + place * 2).load(INT16))
        return unit

    @classmethod
    def weight_order(cls, shape: Geometry, backward: bool) -> Order:
        """Where the packed weights lie in the flat tensor, counted from 1. 0 is a zero."""
        planes = shape.gathered // shape.inputs
        numbers = 1 + np.arange(shape.outputs * shape.gathered, dtype=np.int64)
        by_plane = np.moveaxis(numbers.reshape(shape.outputs, shape.inputs, planes), 2, 0)
        by_tap = [by_plane[i % planes][:, tap.channels] for i, tap in enumerate(shape.product_taps)]
        matrices = [plane.T for plane in by_plane] if backward else by_tap
        return np.concatenate([cls._lines(matrix, shape).ravel() for matrix in matrices])

    @staticmethod
    def _lines(matrix: Order, shape: Geometry) -> Order:
        """From results × terms to lines that hold two terms for every result."""
        results, terms = matrix.shape
        whole = np.pad(matrix, ((0, shape.padded(results) - results), (0, terms % 2)))
        return whole.reshape(len(whole), -1, 2).swapaxes(0, 1)

    def weight_blocks(self) -> list[tuple[range, range]]:
        """The gathered inputs and the outputs between which there are weights."""
        return [(range(self._shape.gathered), range(self._shape.outputs))]

    def _steps(self, backward: bool) -> list[int]:
        """From a pixel's levels to each pair that its product reads. A shift goes back later."""
        shape = self._shape
        stride, taps = (
            2 * shape.padded(shape.outputs if backward else shape.inputs),
            shape.product_taps,
        )
        if backward:
            back = [(0, 0)] if shape.shifts else [(-tap.dy, -tap.dx) for tap in taps]
            taps = tuple(Tap(*step, range(shape.outputs)) for step in back)
        return [stride * shape.step(dy, dx) + 2 * c for dy, dx, group in taps for c in group[::2]]

    def _unit(self, source: Value, count: int, levels: int) -> tuple[Value, Value]:
        """The largest float's share for one level, and its inverse as a vector. NaN passes on."""
        peaks = Variable(self.code.value(1 << 27, self._sums))  # a tiny float: none divides by 0
        for start, size in self._pieces(count, 4 * self._lanes):
            for offset, used in self._vectors(size):
                bits = self.load(source + (start + offset) * 4, used).cast("bitcast", self._sums)
                peaks.value = peaks.value.at_least(bits & 0x7FFFFFFF)
        name = f"llvm.vector.reduce.smax.v{self._lanes}i32"
        unit = self.code.intrinsic(name, INT32, peaks.value).cast("bitcast", FLOAT) / float(levels)
        return unit, (self.code.value(1.0, FLOAT) / unit).spread(self._lanes)

    def _rounded(self, floats: Value, scale: Value) -> Value:
        bits = floats.multiply_add(scale, _ROUNDER).cast("bitcast", self._sums)
        return bits.cast("trunc", ir.VectorType(INT16, self._lanes))

    def pair_up(self, levels: Value, places: Sequence[int], channels: int, pairs: Value) -> None:
        code, shape = self.code, self._shape
        table, below = code.table(places), 2 * channels * shape.step(shape.half, 0)
        with code.count(0, len(places)) as index:
            source = levels + table.item(index) * (2 * channels)
            for first, count in self._pieces(channels, 8 * self._lanes):
                for offset, size in self._vectors(count, 2):
                    at, kind = source + (first + offset) * 2, ir.VectorType(INT16, size)
                    order = [lane + side for lane in range(size) for side in (0, size)]
                    both = at.load(kind).shuffled(order, (at + below).load(kind))
                    (pairs + (index * channels + first + offset) * 4).store(both)

    def convolve(
        self,
        levels: Value,
        weights: Value,
        backward: bool,
        finish: Finish,
        coming: Sequence[tuple[Value, int]],
    ) -> None:
        """Meanwhile it fetches the maps that are `coming`: each an address and a pixel's bytes."""
        shape = self._shape
        sources, results = (shape.inputs, shape.outputs)[:: -1 if backward else 1]

        def fetch_and_finish(top: Value, first: Value, tile: list[Sums]) -> None:
            for address, size in coming:
                share = ceil_div((tile[-1].row + 1) * size, results)
                start = address + top * size + first * share
                for line in range(0, share * (tile[-1].channel + tile[-1].used), CACHE_LINE):
                    (start + line).prefetch(to_write=False)
            finish(top, first, tile)

        rows = [2 * shape.padded(sources) * place for place in shape.places(shape.height)]
        self._multiply(levels, rows, weights, backward, fetch_and_finish)

    def _multiply(
        self, levels: Value, rows: list[int], weights: Value, backward: bool, finish: Finish
    ) -> None:
        steps, results = (
            self._steps(backward),
            self._shape.inputs if backward else self._shape.outputs,
        )
        table, line = self.code.table(steps), 4 * self._shape.padded(results)
        self.product(
            levels, rows, (table, table + 8 * len(steps)), (weights, line), results, finish
        )

    def product(
        self,
        left: Value,
        rows: list[int],
        steps: tuple[Value, Value],
        right: tuple[Value, int],  # an address, and the bytes of a line
        channels: int,
        finish: Finish,
    ) -> None:
        """For each row, sum over the steps: the pair at `left + row + step` · a line of `right`."""
        code, lanes, table = self.code, self._lanes, self.code.table(rows)
        vectors = ceil_div(channels, lanes)
        across = next((count for count in (2, 3, 5) if vectors % count == 0), min(vectors, 2))
        down = min(self._registers * 5 // 8 // across, 6)
        for top, height in self._pieces(len(rows), down):
            starts = [left + table.item(top + row) for row in range(height)]
            for first, size in self._pieces(channels, across * lanes):
                parts = list(self._vectors(size))
                sums = [[Variable(code.value(0, self._sums)) for _ in parts] for _ in starts]
                line = Variable(right[0] + first * 4)
                with code.count(*steps, 8) as entry:
                    step = entry.load()
                    factors = [(line.value + 4 * offset).load(self._sums) for offset, _ in parts]
                    for start, totals in zip(starts, sums, strict=True):
                        pair = (start + step).load(INT32).spread(lanes)
                        for total, factor in zip(totals, factors, strict=True):
                            total.value += pair_products(pair, factor)
                    line.value += right[1]
                tile = [
                    Sums(row, *part, total.value.cast("sitofp", self._floats))
                    for row, totals in enumerate(sums)
                    for part, total in zip(parts, totals, strict=True)
                ]
                finish(top, first, tile)

    def _pieces(self, total: int, size: int) -> Iterator[tuple[Value, int]]:
        """A loop over the whole pieces, and then what is left."""
        whole = total - total % size
        if whole == size:
            yield self.code.value(0), size
        elif whole:
            with self.code.count(0, whole, size) as start:
                yield start, size
        if whole < total:
            yield self.code.value(whole), total - whole

    def _vectors(self, total: int, at_once: int = 1) -> Iterator[tuple[int, int]]:
        size = at_once * self._lanes
        return ((start, min(size, total - start)) for start in range(0, total, size))
