"""A product by way of a transform. The parts of a tile's inputs wait in a *panel*, in L1."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from llvmlite import ir

from upscale.engines.cpu.crossing import PERIOD, excess_of_weights
from upscale.engines.cpu.emit import INT, INT32, Code, Value, Variable
from upscale.engines.cpu.finish import Finish, Writer
from upscale.engines.cpu.numbers import FIXED, Bits, Floats, NumberFormat, pair_products
from upscale.engines.cpu.prefetch import Prefetcher
from upscale.engines.cpu.record import ARGUMENTS, CACHE_LINE, RECORD
from upscale.engines.cpu.register_tile import RegisterTile
from upscale.engines.cpu.target import Target
from upscale.engines.cpu.transforms import Transform
from upscale.networks.symmetry import Indices
from upscale.system.arithmetic import ceil_div, rounded_up

VECTORS = 2  # of pixels in a tile; with three, the panel and the prefetched lines overflow L1


@dataclass(frozen=True)
class PanelKernel:
    """The last addresses are the inputs' planes, column by column."""

    transform: Transform
    rows: int  # of each part's matrix
    columns: int
    numbers: NumberFormat
    finish: Finish

    def packed(
        self, weights: Floats, bias: Floats, constants: Bits, channels: Indices, target: Target
    ) -> Bits:
        """For each block of rows: each group's parts, then each row's constants and `channels`.

        `weights` are rows × columns × the transform's inputs.
        """
        transform, numbers, group = self.transform, self.numbers, self.group(target)
        if numbers == FIXED:
            weights = transform.in_whole_numbers(weights)
        factors = np.zeros((self.rows, transform.parts, self.depth * numbers.per_lane), "f")
        factors[:, :, : self.columns] = transform.factors @ weights.swapaxes(1, 2)
        starts = numbers.packed_sums(bias[channels] @ transform.starts)
        lines = numbers.packed_weights(factors)
        if self.crosses(target):
            starts = starts - excess_of_weights(lines)
        bits = np.concatenate([starts[..., None], lines], 2)
        by_group = bits.reshape(self.rows // group, group, -1).swapaxes(1, 2)
        by_row = np.hstack([constants[channels[:, 0]], channels.astype(np.uint32)])
        blocks = self.rows // self.block(target)
        return np.hstack([by_group.reshape(blocks, -1), by_row.reshape(blocks, -1)])

    def panel_bytes(self, target: Target) -> int:
        lines = self.transform.parts * (self.depth + self.block(target) + 1)
        return rounded_up(lines * VECTORS * 4 * target.lanes, CACHE_LINE)

    def emit(self, target: Target) -> str:
        code = Code(ARGUMENTS)
        step = code.fields(code.arguments[0], RECORD)
        writer, x = Writer(code, self.finish, step, target), Variable(step["left"])
        narrowest = self.transform.span * 4 * target.lanes
        with code.repeat(lambda: step["right"] - x.value > (VECTORS - 1) * narrowest):
            # A tile that would pass the row's end overlaps the one before.
            x.value = x.value.at_most(step["right"] - VECTORS * narrowest)
            _Tile(self, target, step, writer, x.value, VECTORS).emit()
            x.value += VECTORS * narrowest
        with code.repeat(lambda: x.value < step["right"]):
            _Tile(self, target, step, writer, x.value.at_most(step["right"] - narrowest), 1).emit()
            x.value += narrowest
        writer.clear_borders(code.value(self.transform.planes * self.rows))
        return code.finish()

    @property
    def depth(self) -> int:
        """The lines of operands in a part."""
        return ceil_div(self.columns, self.numbers.per_lane)

    def crosses(self, target: Target) -> bool:
        return self.transform.crosses and self.numbers == FIXED and target.has_idle_adders

    def group(self, target: Target) -> int:
        """The rows in a register tile."""
        most = RegisterTile.most_rows(VECTORS, self.numbers, target)
        return max(group for group in range(1, most + 1) if self.rows % group == 0)

    def block(self, target: Target) -> int:
        """The rows whose results are finished in one go."""
        return math.lcm(self.group(target), self.finish.together)


class _Tile:
    """Emits the work on `vectors` of each part, from the pixel at `x` on."""

    def __init__(
        self,
        kernel: PanelKernel,
        target: Target,
        step: dict[str, Value],
        writer: Writer,
        x: Value,
        vectors: int,
    ) -> None:
        self._kernel, self._target, self._step, self._writer = kernel, target, step, writer
        self._x, self._vectors, self._code, self._panel = x, vectors, x.code, x.code.arguments[3]
        self._size = 4 * target.lanes  # bytes, of a vector
        self._line = vectors * self._size
        self._weights = Variable(step["weights"])
        # After the parts come a line for each of them, which crossing needs, and the results.
        self._offsets = self._panel + kernel.transform.parts * kernel.depth * self._line
        self._results = self._offsets + kernel.transform.parts * self._line

    def emit(self) -> None:
        self._gather()
        if self._kernel.crosses(self._target):
            self._prepare_crossing()
        with self._writer.tile(self._x, self._vectors * self._kernel.transform.span):
            self._multiply()

    def _gather(self) -> None:
        """Fill the panel: a line of pixels for each part and column."""
        kernel, transform = self._kernel, self._kernel.transform
        stored, entry_bytes = kernel.numbers.for_adding, 8 * transform.planes
        vector = ir.VectorType(stored.sum_type, self._target.lanes)
        reads = kernel.columns // stored.per_lane  # how often the transform is applied
        in_a_lane = kernel.numbers.per_lane // stored.per_lane
        entries = self._code.arguments[1] + self._step["entries"] * 8 - reads * entry_bytes

        addend = partial(stored.addend, share=transform.share)

        def parts(planes: list[Value], v: int) -> list[Value]:
            def read(plane: int, dx: int) -> Value:
                return (planes[plane] + (v * transform.span * self._size + 4 * dx)).load(vector)

            return transform.parts_of(read, addend, self._target.lanes)

        with self._code.count(0, kernel.depth) as k:
            columns = [(k * in_a_lane + i).at_most(reads - 1) for i in range(in_a_lane)]
            planes = [
                [
                    (entries + column * entry_bytes).item(i) + self._x
                    for i in range(transform.planes)
                ]
                for column in columns
            ]
            line = self._panel + k * self._line
            for v in range(self._vectors):
                for part, values in enumerate(zip(*(parts(own, v) for own in planes), strict=True)):
                    operand = kernel.numbers.packed(values) if in_a_lane > 1 else values[0]
                    (line + (part * kernel.depth * self._line + v * self._size)).store(operand)

    def _prepare_crossing(self) -> None:
        """For each part, the opposite of what crossing adds to every row."""
        kernel, code, line = self._kernel, self._code, self._line
        vector = ir.VectorType(INT32, self._target.lanes)
        with code.count(0, kernel.transform.parts) as part:
            for v in range(self._vectors):
                first = self._panel + part * (kernel.depth * line) + v * self._size
                total = Variable(code.value(0, vector))
                with code.count(first, first + kernel.depth * line, PERIOD * line) as top:
                    total.value -= pair_products(top.load(vector), (top + line).load(vector))
                (self._offsets + part * line + v * self._size).store(total.value)

    def _multiply(self) -> None:
        kernel, code, line = self._kernel, self._code, self._line
        group, block = kernel.group(self._target), kernel.block(self._target)
        parts = kernel.transform.parts
        results, row_bytes = self._results, parts * line
        end, rounds = results + block * row_bytes, kernel.rows // group * parts
        channels = ceil_div(kernel.transform.planes * kernel.rows, rounds)
        width = line * kernel.transform.span
        prefetcher = Prefetcher(self._step, kernel.finish, self._x, width, rounds, channels)
        with code.count(0, kernel.rows // block):
            with code.count(results, end, group * row_bytes) as top, code.count(0, parts) as part:
                prefetcher.fetch_a_share()
                tile = self._sums(part)
                for row in range(group):
                    for v, total in enumerate(tile.row(row)):
                        (top + part * line + (row * row_bytes + v * self._size)).store(total)
            with code.count(results, end, kernel.finish.together * row_bytes) as top:
                self._write(top)

    def _sums(self, part: Value) -> RegisterTile:
        """One part's product for one group of rows."""
        kernel, target, line = self._kernel, self._target, self._line
        group, crossing = kernel.group(target), kernel.crosses(target)
        tile = RegisterTile(group, self._vectors, kernel.numbers, target, self._weights)
        most = target.registers // 8  # with more lines in a round, LLVM runs out of registers
        unrolled = max(n for n in range(1, most + 1) if kernel.depth % n == 0)
        if crossing:
            offsets, vector = self._offsets + part * line, ir.VectorType(INT32, target.lanes)
            tile.offset([(offsets + v * self._size).load(vector) for v in range(self._vectors)])
            unrolled = PERIOD
        first = self._panel + part * (kernel.depth * line)
        with self._code.count(first, first + kernel.depth * line, unrolled * line) as top:
            tile.add([top + k * line for k in range(unrolled)], crossing)
        return tile

    def _write(self, top: Value) -> None:
        """Make the outputs of the rows that go together, from their parts' results."""
        transform, finish, writer = self._kernel.transform, self._kernel.finish, self._writer
        vector = ir.VectorType(self._kernel.numbers.sum_type, self._target.lanes)
        rows, known, table = range(finish.together), 4 * len(finish.constants), self._weights.value
        row_bytes = known + 4 * transform.planes
        constants = [writer.constants(table + row * row_bytes, 4) for row in rows]
        places = [
            writer.places((table + (known + 4 * i)).load(INT32).cast("zext", INT))
            for i in range(transform.planes)
        ]
        self._weights.value += len(rows) * row_bytes

        def outputs(row: int, v: int) -> list[list[Value]]:
            lines = range(row * transform.parts, (row + 1) * transform.parts)
            starts = [top + (line * self._line + v * self._size) for line in lines]
            return transform.outputs([start.load(vector) for start in starts])

        for v in range(self._vectors):  # one after the other, or the registers would not suffice
            by_channel = zip(*(outputs(row, v) for row in rows), strict=True)
            for own, sums in zip(places, by_channel, strict=True):
                for offset, totals in enumerate(zip(*sums, strict=True)):
                    writer.write(own, constants, totals, v * transform.span + offset)
