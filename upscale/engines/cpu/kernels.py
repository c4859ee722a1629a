"""The vector code. Each kernel makes one row of one step: `kernel(record, addresses)`.

A row is one *plane* of pixels for each channel, `pitch` bytes apart. Vectors run along the
pixels, so a tap is only a load address, and no channel count wastes lanes. In bf16 a plane holds
two channels, as the halves of each 32-bit lane.
"""

from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from upscale.engines.cpu.emit import FLOAT, INT32, Code, Value, Variable
from upscale.engines.cpu.numbers import NumberFormat
from upscale.engines.cpu.target import Target

# A step's record is these 64-bit integers. Columns and pitches are in bytes.
RECORD = (
    *("kernel", "lag", "top", "bottom", "first_entry", "entries", "wait_bands", "wait_step"),
    *(
        "left",
        "right",
        "width",
        "pitch",
        "weights",
        "groups",
        "prefetched",
        "source_pitch",
        "times_pitch",
    ),
    *("pixel_stride", "channel_stride"),
)
# The addresses of a row are these, and then one for each plane that it gathers.
OUT, OUT_PACKED, TIMES, PLUS, GATHERED = range(5)
UNROLL = 4
BORDER = 2  # zero pixels on each side of a row: the longest step of any shift
CACHE_LINE = 64


@dataclass(frozen=True)
class ProductKernel:
    group: int  # output channels in the register tile
    numbers: NumberFormat  # of its operands
    times: bool
    slope: float | None
    plus: bool
    out: bool
    out_packed: NumberFormat | None  # a second copy of its result, for a product to read
    prelu: bool = False  # a slope for each channel follows each group's weights

    def emit(self, target: Target) -> str:
        code = Code(2)
        step, addresses = code.fields(code.arguments[0], RECORD), code.arguments[1]
        size = 4 * target.lanes
        x = Variable(step["left"])

        def left_over() -> Value:
            return step["right"] - x.value

        # Tiles of three vectors, then of two. One alone would wait on its own multiply-adds.
        with code.repeat(lambda: left_over().equals(3 * size) | (left_over() > 4 * size)):
            self._tiles(code, target, step, x.value, 3)
            x.value += 3 * size
        with code.repeat(lambda: left_over() > 0):
            self._tiles(code, target, step, x.value, 2)
            x.value += 2 * size
        planes = step["groups"] * self.group
        if self.out:
            clear_right_border(code, step, addresses.item(OUT), planes)
        if self.out_packed:
            planes /= self.out_packed.per_lane
            clear_right_border(code, step, addresses.item(OUT_PACKED), planes)
        return code.finish()

    def _tiles(
        self, code: Code, target: Target, step: dict[str, Value], x: Value, vectors: int
    ) -> None:
        """Every group of output channels for `vectors` of pixels, whose inputs stay in L1."""
        addresses, size = code.arguments[1], 4 * target.lanes
        vector = ir.VectorType(FLOAT, target.lanes)
        gathered, end = addresses + 8 * GATHERED, addresses + step["entries"] * 8
        weights, ahead = Variable(step["weights"]), Variable(gathered)
        last_ahead = gathered + step["prefetched"] * 8
        share = (step["prefetched"] + step["groups"] - 1) / step["groups"] * 8

        def weight(index: int) -> Value:
            return (weights.value + 4 * index).load(FLOAT).spread(target.lanes)

        def prefetch_next_tile(address: Value, to_write: bool = False) -> None:
            for line in range(0, 3 * size, CACHE_LINE):
                (address + ((vectors + 1) * size + line)).prefetch(to_write)

        with code.count(0, step["groups"]) as group:
            # No hardware prefetcher follows this many planes, so each group fetches its share.
            stop = (ahead.value + share).at_most(last_ahead)
            with code.repeat(lambda: ahead.value < stop):
                prefetch_next_tile(ahead.value.load() + x)
                ahead.value += 8
            sums = [[Variable(weight(c)) for _ in range(vectors)] for c in range(self.group)]
            weights.value += 4 * self.group
            column = x + group * step["source_pitch"]
            with code.count(gathered, end, 8 * UNROLL) as entry:
                for k in range(UNROLL):
                    plane = entry.item(k) + column
                    pixels = [(plane + v * size).load(vector) for v in range(vectors)]
                    for c, row in enumerate(sums):
                        factor = weight(k * self.group + c)
                        for total, source in zip(row, pixels, strict=True):
                            total.value = self.numbers.multiply_add(
                                target, source, factor, total.value
                            )
                weights.value += 4 * self.group * UNROLL

            def planes(slot: int, count: int, pitch: Value = step["pitch"]) -> list[Value]:
                first = addresses.item(slot) + x + group * count * pitch
                result = [first + pitch * c for c in range(count)]
                for address in result:
                    prefetch_next_tile(address, to_write=slot in (OUT, OUT_PACKED))
                return result

            times = planes(TIMES, self.group, step["times_pitch"]) if self.times else []
            plus = planes(PLUS, self.group) if self.plus else []
            out = planes(OUT, self.group) if self.out else []
            per_lane = self.out_packed.per_lane if self.out_packed else 1
            out_packed = planes(OUT_PACKED, self.group // per_lane) if self.out_packed else []
            for v in range(vectors):
                results = []
                for c, row in enumerate(sums):
                    slope = weight(c) if self.prelu else self.slope
                    result = finished(row[v].value, times, slope, plus, c, v * size)
                    if out:
                        (out[c] + v * size).store(result)
                    results.append(result)
                    if self.out_packed and len(results) % per_lane == 0:
                        lanes = self.out_packed.packed(results[-per_lane:])
                        (out_packed[c // per_lane] + v * size).store(lanes)
            if self.prelu:
                weights.value += 4 * self.group


@dataclass(frozen=True)
class CopyKernel:
    """Moves a row between planes and the caller's H×W×C array, converting its numbers."""

    channels: int
    dtype: str
    inward: bool
    mean: bool  # the array has one channel, for the mean of the planes

    def emit(self, target: Target) -> str:
        code = Code(2)
        step, addresses = code.fields(code.arguments[0], RECORD), code.arguments[1]
        planes, array = addresses.item(OUT), addresses.item(GATHERED)
        if not self.inward:
            planes, array = array, planes
        dtype = np.dtype(self.dtype)
        integer = ir.IntType(8 * dtype.itemsize) if dtype.kind == "u" else None
        peak = float(np.iinfo(dtype).max) if integer else 1.0
        with code.count(step["left"], step["right"].at_most(step["width"]), 4) as x:
            pixel = array + (x >> 2) * step["pixel_stride"]
            inner = [planes + step["pitch"] * c + x for c in range(self.channels)]
            outer = [pixel + step["channel_stride"] * c for c in range(self.channels)]
            if self.inward:
                for source, destination in zip(outer, inner, strict=True):
                    value = source.load(integer or FLOAT)
                    destination.store(value.cast("uitofp", FLOAT) / peak if integer else value)
            else:
                values = [address.load(FLOAT) for address in inner]
                if self.mean:
                    values = [sum(values[1:], values[0]) * (1 / self.channels)]
                for value, destination in zip(values, outer, strict=False):
                    if integer:
                        level = (value * peak + 0.5).at_least(0.0).at_most(peak)
                        value = level.cast("fptosi", INT32).cast("trunc", integer)
                    destination.store(value)
        if self.inward:
            clear_right_border(code, step, planes, code.value(self.channels))
        return code.finish()


def finished(
    total: Value,
    times: list[Value],
    slope: Value | float | None,
    plus: list[Value],
    channel: int,
    x: int,
) -> Value:
    """A sum with its factor, activation and addend. The lists are of addresses, or are empty."""
    if times:
        total *= (times[channel] + x).load(total.type)
    if isinstance(slope, Value):  # a learned slope may be above 1
        total = (total > 0.0).choose(total, total * slope, total.type)
    elif slope is not None:
        total = total.at_least(total * slope if slope else 0.0)
    return total + (plus[channel] + x).load(total.type) if plus else total


def clear_right_border(code: Code, step: dict[str, Value], row: Value, planes: Value) -> None:
    """The last vector spills past the picture's edge, where taps must find zeros."""
    with code.count(0, planes * step["pitch"], step["pitch"]) as plane:
        (row + plane + step["width"]).store(code.value(0, ir.IntType(32 * BORDER)))
