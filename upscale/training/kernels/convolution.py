"""The forward and the backward kernel of one convolution, over all the patches of a batch."""

from dataclasses import dataclass
from functools import partial

from llvmlite import ir

from upscale.engines.cpu.emit import FLOAT, Code, Value
from upscale.engines.cpu.target import Target
from upscale.system.arithmetic import ceil_div
from upscale.training.kernels.fourier_loops import FourierLoops
from upscale.training.kernels.geometry import Geometry
from upscale.training.kernels.loops import MOST_PAIRS, Loops, Sums

# A kernel's one argument is a table of these. In the backward pass, x and y are their gradients.
ADDRESSES = (
    *("x", "y", "weight", "bias", "plus", "dw", "db", "saved", "units", "signs"),
    *("forward_order", "backward_order", "levels", "packed"),
    *("dy_levels", "dy_pairs", "x_pairs", "unshifted"),
)


def loops_for(shape: Geometry) -> type[Loops]:
    return FourierLoops if shape.input_runs else Loops


@dataclass(frozen=True)
class ForwardKernel:
    shape: Geometry
    bias: bool
    plus: bool

    def emit(self, target: Target) -> str:
        code, shape = Code(1), self.shape
        at, loops = code.fields(code.arguments[0], ADDRESSES), loops_for(shape)(code, shape, target)
        weight_unit = loops.pack(at, backward=False)
        with code.count(0, shape.patches) as patch:
            saved = at["saved"] + patch * shape.saved_bytes
            unit = loops.quantise(at["x"], patch, saved)
            (at["units"] + patch * 4).store(unit)
            unit = (unit * weight_unit).spread(shape.lanes)

            def finish(top: Value, first: Value, tile: list[Sums]) -> None:
                pixel, bias = patch * shape.pixels + top, at["bias"] + first * 4
                y, plus = (at[name] + (pixel * shape.outputs + first) * 4 for name in ("y", "plus"))
                signs = at["signs"] + pixel * shape.sign_bytes + (first >> shape.sign_shift)
                for row, channel, used, sums in tile:
                    place = (row * shape.outputs + channel) * 4
                    start = loops.load(bias + channel * 4, used) if self.bias else 0.0
                    result = sums.multiply_add(unit, start)
                    if shape.slope is not None:
                        bits = (result > 0.0).cast("bitcast", ir.IntType(shape.lanes))
                        (signs + (row * shape.sign_bytes + (channel >> shape.sign_shift))).store(
                            bits
                        )
                        result = result.at_least(result * shape.slope if shape.slope else 0.0)
                    if self.plus:
                        result += loops.load(plus + place, used)
                    loops.store(y + place, result, used)

            coming = [
                (at["x"] + (patch + 1) * (4 * shape.inputs * shape.pixels), 4 * shape.inputs),
                (saved + shape.saved_bytes, 2 * shape.padded(shape.inputs)),
            ]
            loops.convolve(saved, at["packed"], False, finish, coming)
        return code.finish()


@dataclass(frozen=True)
class BackwardKernel:
    shape: Geometry
    to_input: bool
    adding: bool  # to the gradient that the input already has

    def emit(self, target: Target) -> str:
        code, shape = Code(1), self.shape
        at, loops = code.fields(code.arguments[0], ADDRESSES), loops_for(shape)(code, shape, target)
        if self.to_input:
            weight_unit = loops.pack(at, backward=True)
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

            unit = loops.quantise(at["y"], patch, at["dy_levels"], before_activation)
            if self.to_input:
                self._input_gradient(loops, at, patch, unit * weight_unit)
            self._weight_gradient(loops, at, patch, unit * (at["units"] + patch * 4).load(FLOAT))
        return code.finish()

    def _input_gradient(
        self, loops: Loops, at: dict[str, Value], patch: Value, unit: Value
    ) -> None:
        """A shift's groups share one product, and each then takes its step backwards."""
        code, shape, unit = loops.code, self.shape, unit.spread(self.shape.lanes)
        size = 4 * shape.inputs
        dx = at["x"] + patch * (shape.pixels * size)

        def unshifted(pixel: Value) -> Value:
            return at["unshifted"] + loops.places.item(pixel) * size

        def finish(top: Value, first: Value, tile: list[Sums]) -> None:
            starts = [
                (unshifted(top + row) if shape.shifts else dx + top * size + row * size) + first * 4
                for row in range(tile[-1].row + 1)
            ]
            for row, channel, used, sums in tile:
                place, result = starts[row] + channel * 4, sums * unit
                if self.adding and not shape.shifts:
                    result += loops.load(place, used)
                loops.store(place, result, used)

        coming = [
            (at["y"] + (patch + 1) * (4 * shape.outputs * shape.pixels), 4 * shape.outputs),
            (at["saved"] + patch * shape.saved_bytes, 2 * shape.padded(shape.inputs)),
        ]
        loops.convolve(at["dy_levels"], at["packed"], True, finish, coming)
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
        self, loops: Loops, at: dict[str, Value], patch: Value, unit: Value
    ) -> None:
        """Adds to `dw`, which is gathered inputs × padded outputs."""
        code, shape, unit = loops.code, self.shape, unit.spread(self.shape.lanes)
        inputs, outputs = shape.padded(shape.inputs), shape.padded(shape.outputs)
        places = shape.places(shape.half)
        saved = at["saved"] + patch * shape.saved_bytes
        loops.pair_up(saved, range(shape.area(shape.half)), inputs, at["x_pairs"])
        loops.pair_up(at["dy_levels"], places, outputs, at["dy_pairs"])

        def finish(block: Value, top: Value, first: Value, tile: list[Sums]) -> None:
            corner = block + (top * outputs + first) * 4
            for row, channel, _, sums in tile:
                total = corner + (row * outputs + channel) * 4
                total.store(sums.multiply_add(unit, total.load(sums.type)))

        rows = [
            4 * (inputs * shape.step(tap.dy, tap.dx) + channel)
            for tap in shape.product_taps
            for channel in tap.channels
        ]
        steps = code.table([4 * inputs * place for place in places])
        rounds = ceil_div(len(places), MOST_PAIRS)  # few enough pairs in each that none overflows
        size = ceil_div(len(places), rounds)
        with code.count(0, len(places), size) as start:
            stop = (start + size).at_most(len(places))
            dy = at["dy_pairs"] + start * (4 * outputs)
            span = (steps + start * 8, steps + stop * 8)
            for terms, results in loops.weight_blocks():
                block = at["dw"] + 4 * (terms.start * outputs + results.start)
                left, right = [rows[term] for term in terms], (dy + 4 * results.start, 4 * outputs)
                loops.product(
                    at["x_pairs"], left, span, right, len(results), partial(finish, block)
                )
