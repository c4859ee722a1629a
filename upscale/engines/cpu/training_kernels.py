"""A convolution's forward and backward pass for training, as products of 16-bit integers.

x86 multiplies pairs of them faster than it multiplies floats. Each patch is scaled to 13 bits by
its own largest number, which is finer than bf16, and no 32-bit sum can overflow.
Maps are N×H×W×C fp32, and vectors run along the channels.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from llvmlite import ir

from upscale.engines.cpu.emit import FLOAT, INT32, Code, Value, Variable
from upscale.engines.cpu.kernels import CACHE_LINE
from upscale.engines.cpu.target import Target
from upscale.networks.operations import Tap

_LEVELS = 4095
_MOST_SUM = 2**31 - 1
_MOST_PAIRS = _MOST_SUM // (2 * _LEVELS**2)
_INT16 = ir.IntType(16)
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float's lowest bits

# A kernel's one argument is a table of these. In the backward pass, x and y are their gradients.
ADDRESSES = (
    *("x", "y", "weight", "bias", "plus", "dw", "db", "saved", "units", "signs"),
    *("forward_order", "backward_order", "levels", "packed"),
    *("dy_levels", "dy_pairs", "x_pairs", "unshifted"),
)


class _Sums(NamedTuple):
    """One vector of a register tile. Its place is from the tile's corner."""

    row: int
    channel: int
    used: int  # lanes
    value: Value


Finish = Callable[[Value, Value, list[_Sums]], None]  # a tile's first row and channel, and its sums


@dataclass(frozen=True)
class Geometry:
    """One convolution on a batch. Its integer maps have a zero border, and whole vectors."""

    patches: int
    height: int
    width: int
    inputs: int
    outputs: int
    taps: tuple[Tap, ...]
    slope: float | None
    lanes: int

    @property
    def radius(self) -> int:
        return max(max(abs(tap.dy), abs(tap.dx)) for tap in self.taps)

    @property
    def shifts(self) -> bool:
        return len(self.taps[0].channels) < self.inputs

    @property
    def gathered(self) -> int:
        return sum(len(tap.channels) for tap in self.taps)

    @property
    def pixels(self) -> int:
        return self.height * self.width

    @property
    def half(self) -> int:
        """The weights' gradient sums over pixels, so it pairs each with one this many rows down."""
        return -(-self.height // 2)

    @property
    def sign_shift(self) -> int:
        """Each vector of outputs has two bytes, with a bit for each that was positive."""
        return self.lanes.bit_length() - 2

    @property
    def sign_bytes(self) -> int:
        return self.padded(self.outputs) >> self.sign_shift

    @property
    def saved_bytes(self) -> int:
        return 2 * self.padded(self.inputs) * self.area(2 * self.half)

    def padded(self, channels: int) -> int:
        return channels + -channels % self.lanes

    def step(self, dy: int, dx: int) -> int:
        return dy * (self.width + self.radius) + dx

    def places(self, rows: int) -> list[int]:
        """Where the pixels of the first `rows` rows lie within the border."""
        edge = self.radius
        return [self.step(y + edge, x + edge) for y in range(rows) for x in range(self.width)]

    def area(self, rows: int) -> int:
        return self.step(rows + 2 * self.radius, self.radius + 1)


@dataclass(frozen=True)
class ForwardKernel:
    shape: Geometry
    bias: bool
    plus: bool

    def emit(self, target: Target) -> str:
        code, shape = Code(1), self.shape
        at, emitter = code.fields(code.arguments[0], ADDRESSES), _Emitter(code, shape, target)
        stride = 2 * shape.padded(shape.inputs)
        steps = [
            stride * shape.step(tap.dy, tap.dx) + 2 * channel
            for tap in shape.taps
            for channel in tap.channels[::2]
        ]
        weight_unit = emitter.pack(at, at["forward_order"], len(steps), shape.outputs)
        with code.count(0, shape.patches) as patch:
            saved = at["saved"] + patch * shape.saved_bytes
            unit = emitter.quantise(at["x"], patch, shape.inputs, saved)
            (at["units"] + patch * 4).store(unit)
            unit = (unit * weight_unit).spread(shape.lanes)

            def finish(top: Value, first: Value, tile: list[_Sums]) -> None:
                pixel, bias = patch * shape.pixels + top, at["bias"] + first * 4
                y, plus = (at[name] + (pixel * shape.outputs + first) * 4 for name in ("y", "plus"))
                signs = at["signs"] + pixel * shape.sign_bytes + (first >> shape.sign_shift)
                for row, channel, used, sums in tile:
                    place = (row * shape.outputs + channel) * 4
                    start = emitter.load(bias + channel * 4, used) if self.bias else 0.0
                    result = sums.multiply_add(unit, start)
                    if shape.slope is not None:
                        bits = (result > 0.0).cast("bitcast", ir.IntType(shape.lanes))
                        (signs + (row * shape.sign_bytes + (channel >> shape.sign_shift))).store(
                            bits
                        )
                        result = result.at_least(result * shape.slope if shape.slope else 0.0)
                    if self.plus:
                        result += emitter.load(plus + place, used)
                    emitter.store(y + place, result, used)

            coming = [
                (at["x"] + (patch + 1) * (4 * shape.inputs * shape.pixels), 4 * shape.inputs),
                (saved + shape.saved_bytes, stride),
            ]
            emitter.convolve(saved, stride, steps, at["packed"], shape.outputs, finish, coming)
        return code.finish()


@dataclass(frozen=True)
class BackwardKernel:
    shape: Geometry
    to_input: bool
    adding: bool  # to the gradient that the input already has

    def emit(self, target: Target) -> str:
        code, shape = Code(1), self.shape
        at, emitter = code.fields(code.arguments[0], ADDRESSES), _Emitter(code, shape, target)
        if self.to_input:
            weight_unit = emitter.pack(at, at["backward_order"], len(self._steps), shape.inputs)
        with code.count(0, shape.patches) as patch:

            def before_activation(pixel: Value, first: Value, dy: Value) -> Value:
                if shape.slope is not None:
                    signs = at["signs"] + pixel * shape.sign_bytes + (first >> shape.sign_shift)
                    positive = signs.load(ir.IntType(shape.lanes)).cast(
                        "bitcast", ir.VectorType(ir.IntType(1), shape.lanes)
                    )
                    dy = positive.choose(dy, dy * shape.slope if shape.slope else 0.0, dy.type)
                total = at["db"] + first * 4
                total.store(total.load(dy.type) + dy)
                return dy

            unit = emitter.quantise(
                at["y"], patch, shape.outputs, at["dy_levels"], before_activation
            )
            if self.to_input:
                self._input_gradient(emitter, at, patch, unit * weight_unit)
            self._weight_gradient(emitter, at, patch, unit * (at["units"] + patch * 4).load(FLOAT))
        return code.finish()

    @property
    def _steps(self) -> list[int]:
        shape = self.shape
        back = [0] if shape.shifts else [-shape.step(tap.dy, tap.dx) for tap in shape.taps]
        stride = 2 * shape.padded(shape.outputs)
        return [stride * step + 2 * c for step in back for c in range(0, shape.outputs, 2)]

    def _input_gradient(
        self, emitter: "_Emitter", at: dict[str, Value], patch: Value, unit: Value
    ) -> None:
        """A shift's groups share one product, and each then takes its step backwards."""
        code, shape, unit = emitter.code, self.shape, unit.spread(self.shape.lanes)
        stride, size = 2 * shape.padded(shape.outputs), 4 * shape.inputs
        dx = at["x"] + patch * (shape.pixels * size)

        def unshifted(pixel: Value) -> Value:
            return at["unshifted"] + emitter.places.item(pixel) * size

        def finish(top: Value, first: Value, tile: list[_Sums]) -> None:
            starts = [
                (unshifted(top + row) if shape.shifts else dx + top * size + row * size) + first * 4
                for row in range(tile[-1].row + 1)
            ]
            for row, channel, used, sums in tile:
                place, result = starts[row] + channel * 4, sums * unit
                if self.adding and not shape.shifts:
                    result += emitter.load(place, used)
                emitter.store(place, result, used)

        coming = [
            (at["y"] + (patch + 1) * (4 * shape.outputs * shape.pixels), 4 * shape.outputs),
            (at["saved"] + patch * shape.saved_bytes, 2 * shape.padded(shape.inputs)),
        ]
        emitter.convolve(
            at["dy_levels"], stride, self._steps, at["packed"], shape.inputs, finish, coming
        )
        if shape.shifts:
            with code.count(0, shape.pixels) as pixel:
                source, destination = unshifted(pixel), dx + pixel * size
                for tap in shape.taps:
                    group, first = ir.VectorType(FLOAT, len(tap.channels)), 4 * tap.channels.start
                    moved = (source + (first - size * shape.step(tap.dy, tap.dx))).load(group)
                    if self.adding:
                        moved += (destination + first).load(group)
                    (destination + first).store(moved)

    def _weight_gradient(
        self, emitter: "_Emitter", at: dict[str, Value], patch: Value, unit: Value
    ) -> None:
        """Adds to `dw`, which is gathered inputs × padded outputs."""
        code, shape, unit = emitter.code, self.shape, unit.spread(self.shape.lanes)
        inputs, outputs = shape.padded(shape.inputs), shape.padded(shape.outputs)
        places = shape.places(shape.half)
        saved = at["saved"] + patch * shape.saved_bytes
        emitter.pair_up(saved, range(shape.area(shape.half)), inputs, at["x_pairs"])
        emitter.pair_up(at["dy_levels"], places, outputs, at["dy_pairs"])

        def finish(top: Value, first: Value, tile: list[_Sums]) -> None:
            corner = at["dw"] + (top * outputs + first) * 4
            for row, channel, _, sums in tile:
                total = corner + (row * outputs + channel) * 4
                total.store(sums.multiply_add(unit, total.load(sums.type)))

        rows = [
            4 * (inputs * shape.step(tap.dy, tap.dx) + channel)
            for tap in shape.taps
            for channel in tap.channels
        ]
        steps = code.table([4 * inputs * place for place in places])
        size = -(-len(places) // -(-len(places) // _MOST_PAIRS))
        with code.count(0, len(places), size) as start:
            stop = (start + size).at_most(len(places))
            dy = at["dy_pairs"] + start * (4 * outputs)
            span = (steps + start * 8, steps + stop * 8)
            emitter.product(at["x_pairs"], rows, span, dy, shape.outputs, finish)


class _Emitter:
    """The loops that both passes are made of."""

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
        self,
        batch: Value,
        patch: Value,
        channels: int,
        levels: Value,
        adjust: Callable[[Value, Value, Value], Value] = lambda pixel, first, floats: floats,
    ) -> Value:
        """Write a patch into the border of `levels`, and return what one level is worth."""
        code, shape = self.code, self._shape
        source = batch + patch * (4 * shape.pixels * channels)
        unit, scale = self._unit(source, shape.pixels * channels, _LEVELS)
        with code.count(0, shape.pixels) as pixel:
            destination = levels + self.places.item(pixel) * (2 * shape.padded(channels))
            for start, size in self._pieces(channels, 8 * self._lanes):
                for offset, count in self._vectors(size):
                    first = start + offset
                    floats = self.load(source + (pixel * channels + first) * 4, count)
                    floats = adjust(patch * shape.pixels + pixel, first, floats)
                    (destination + first * 2).store(self._rounded(floats, scale))
        return unit

    def pack(self, at: dict[str, Value], order: Value, steps: int, channels: int) -> Value:
        """Round the weights and put them in `order`. Return what one level is worth."""
        code, shape = self.code, self._shape
        count = shape.gathered * shape.outputs
        most = min(_MOST_SUM // (2 * steps * _LEVELS), 2**15 - 1)
        unit, scale = self._unit(at["weight"], count, most)
        for first, size in self._pieces(count, self._lanes):
            floats = self.load(at["weight"] + first * 4, size)
            (at["levels"] + 2 + first * 2).store(self._rounded(floats, scale))
        with code.count(0, 2 * steps * shape.padded(channels)) as index:
            (at["packed"] + index * 2).store((at["levels"] + order.item(index) * 2).load(_INT16))
        return unit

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
        return bits.cast("trunc", ir.VectorType(_INT16, self._lanes))

    def pair_up(self, levels: Value, places: Sequence[int], channels: int, pairs: Value) -> None:
        code, shape = self.code, self._shape
        table, below = code.table(places), 2 * channels * shape.step(shape.half, 0)
        with code.count(0, len(places)) as index:
            source = levels + table.item(index) * (2 * channels)
            for first, count in self._pieces(channels, 8 * self._lanes):
                for offset, size in self._vectors(count, 2):
                    at, kind = source + (first + offset) * 2, ir.VectorType(_INT16, size)
                    order = [lane + side for lane in range(size) for side in (0, size)]
                    both = at.load(kind).shuffled(order, (at + below).load(kind))
                    (pairs + (index * channels + first + offset) * 4).store(both)

    def convolve(
        self,
        levels: Value,
        stride: int,
        steps: list[int],
        weights: Value,
        channels: int,
        finish: Finish,
        coming: Sequence[tuple[Value, int]],
    ) -> None:
        """Meanwhile it fetches the maps that are `coming`: each an address and a pixel's bytes."""

        def fetch_and_finish(top: Value, first: Value, tile: list[_Sums]) -> None:
            for address, size in coming:
                share = -(-(tile[-1].row + 1) * size // channels)
                start = address + top * size + first * share
                for line in range(0, share * (tile[-1].channel + tile[-1].used), CACHE_LINE):
                    (start + line).prefetch(to_write=False)
            finish(top, first, tile)

        rows = [stride * place for place in self._shape.places(self._shape.height)]
        table = self.code.table(steps)
        span = (table, table + 8 * len(steps))
        self.product(levels, rows, span, weights, channels, fetch_and_finish)

    def product(
        self,
        left: Value,
        rows: list[int],
        steps: tuple[Value, Value],
        right: Value,
        channels: int,
        finish: Finish,
    ) -> None:
        """For each row, sum over the steps: the pair at `left + row + step` · a line of `right`."""
        code, lanes, table = self.code, self._lanes, self.code.table(rows)
        vectors = -(-channels // lanes)
        across = next((count for count in (2, 3, 5) if vectors % count == 0), min(vectors, 2))
        down = min(self._registers * 5 // 8 // across, 6)
        for top, height in self._pieces(len(rows), down):
            starts = [left + table.item(top + row) for row in range(height)]
            for first, size in self._pieces(channels, across * lanes):
                parts = list(self._vectors(size))
                sums = [[Variable(code.value(0, self._sums)) for _ in parts] for _ in starts]
                line = Variable(right + first * 4)
                with code.count(*steps, 8) as entry:
                    step = entry.load()
                    factors = [(line.value + 4 * offset).load(self._sums) for offset, _ in parts]
                    for start, totals in zip(starts, sums, strict=True):
                        pair = (start + step).load(INT32).spread(lanes)
                        for total, factor in zip(totals, factors, strict=True):
                            total.value += _pair_products(pair, factor)
                    line.value += 4 * lanes * vectors
                tile = [
                    _Sums(row, *part, total.value.cast("sitofp", self._floats))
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


def _pair_products(a: Value, b: Value) -> Value:
    """LLVM knows this shape as one instruction, x86's `pmaddwd`."""
    count = 2 * a.type.count
    halves, wide = ir.VectorType(_INT16, count), ir.VectorType(INT32, count)
    products = a.cast("bitcast", halves).cast("sext", wide) * b.cast("bitcast", halves).cast(
        "sext", wide
    )
    return products.shuffled(range(0, count, 2)) + products.shuffled(range(1, count, 2))
