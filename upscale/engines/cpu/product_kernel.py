"""A product as it is written, straight from the planes that it reads."""

from dataclasses import dataclass

import numpy as np

from upscale.engines.cpu.emit import Code, Value, Variable
from upscale.engines.cpu.finish import Finish, Writer
from upscale.engines.cpu.numbers import Bits, Floats, NumberFormat
from upscale.engines.cpu.prefetch import Prefetcher
from upscale.engines.cpu.record import ARGUMENTS, GATHERED, RECORD
from upscale.engines.cpu.register_tile import RegisterTile
from upscale.engines.cpu.target import Target
from upscale.system.arithmetic import rounded_up

UNROLL = 4


@dataclass(frozen=True)
class ProductKernel:
    group: int  # output channels in the register tile
    numbers: NumberFormat  # of its operands
    finish: Finish

    def packed(self, matrix: Floats, bias: Floats, constants: Bits) -> Bits:
        """For each group of outputs: biases, weights in their order of use, and constants."""
        weights = self.numbers.packed_weights(np.ascontiguousarray(matrix))
        depth = rounded_up(weights.shape[1], UNROLL)
        table = np.zeros(
            (rounded_up(len(bias), self.group), 1 + depth + constants.shape[1]), np.uint32
        )
        table[: len(bias), 0] = self.numbers.packed_sums(bias)
        table[: len(bias), 1 : 1 + weights.shape[1]] = weights
        table[: len(bias), 1 + depth :] = constants
        return table.reshape(-1, self.group, table.shape[1]).transpose(0, 2, 1).copy()

    def emit(self, target: Target) -> str:
        code = Code(ARGUMENTS)
        step, size = code.fields(code.arguments[0], RECORD), 4 * target.lanes
        writer, x = Writer(code, self.finish, step, target), Variable(step["left"])

        def left_over() -> Value:
            return step["right"] - x.value

        def tile(vectors: int) -> None:
            with writer.tile(x.value, vectors):
                self._groups(target, step, writer, x.value, vectors)
            x.value += vectors * size

        # Tiles of three vectors, then of two. One alone would wait on its own multiply-adds.
        if RegisterTile.most_rows(3, self.numbers, target) >= self.group:
            with code.repeat(lambda: left_over().equals(3 * size) | (left_over() > 4 * size)):
                tile(3)
        with code.repeat(lambda: left_over() > 0):
            x.value = x.value.at_most(step["right"] - 2 * size)
            tile(2)
        writer.clear_borders(step["groups"] * self.group)
        return code.finish()

    def _groups(
        self, target: Target, step: dict[str, Value], writer: Writer, x: Value, vectors: int
    ) -> None:
        """Every group of output channels for `vectors` of pixels, whose inputs stay in L1."""
        code, size, together = x.code, 4 * target.lanes, self.finish.together
        addresses = code.arguments[1]
        gathered, end = addresses + 8 * GATHERED, addresses + step["entries"] * 8
        weights = Variable(step["weights"])
        prefetcher = Prefetcher(step, self.finish, x, vectors * size, step["groups"], self.group)
        with code.count(0, step["groups"]) as group:
            prefetcher.fetch_a_share()
            tile = RegisterTile(self.group, vectors, self.numbers, target, weights)
            column = x + group * step["source_pitch"]
            with code.count(gathered, end, 8 * UNROLL) as entry:
                tile.add([entry.item(k) + column for k in range(UNROLL)])
            for first in range(0, self.group, together):
                channels = range(first, first + together)
                constants = [
                    writer.constants(weights.value + 4 * c, 4 * self.group) for c in channels
                ]
                places = writer.places(group * self.group + first)
                for v, totals in enumerate(zip(*map(tile.row, channels), strict=True)):
                    writer.write(places, constants, totals, v)
            weights.value += 4 * self.group * len(self.finish.constants)
