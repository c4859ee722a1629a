"""The loops for a tied 1×1 convolution, in 3/8 of the multiplications.

A Fourier transform of each four tied channels leaves weights only between these parts: sum to
sum, alternating sum to alternating sum, and among the real and imaginary differences.
"""

from collections.abc import Callable, Iterator

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from upscale.engines.cpu.emit import FLOAT, INT32, Value, Variable
from upscale.engines.cpu.numbers import pair_products
from upscale.networks import fourier
from upscale.training.kernels.geometry import Geometry, Runs
from upscale.training.kernels.loops import Finish, Loops, Order, Sums

_LINKS = ((0, 0), (1, 1), (2, 2), (3, 2), (2, 3), (3, 3))  # a result's part, and a term's
_PIXELS = 2  # in a register tile


def weight_transform(runs: Runs, lanes: int) -> NDArray[np.float32]:
    """`E`, such that the kernels want the weights as `E_out @ weights @ E_in.T`."""
    channels = (np.transpose(runs)[..., None] + np.arange(lanes)).ravel()
    matrix = np.zeros((len(channels), len(channels)), np.float32)
    matrix[:, channels] = np.kron(fourier.INVERSE, np.eye(len(channels) // 4))
    return matrix


class FourierLoops(Loops):
    _growth = 4

    def weight_blocks(self) -> list[tuple[range, range]]:
        inputs, outputs = self._shape.inputs // 4, self._shape.outputs // 4
        return [
            (range(first * inputs, stop * inputs), range(first * outputs, stop * outputs))
            for first, stop in ((0, 1), (1, 2), (2, 4))
        ]

    @staticmethod
    def _lines(matrix: Order, shape: Geometry) -> Order:
        """For each run of results and pair of terms, a vector for each link."""
        parts = matrix.reshape(4, -1, shape.lanes, 4, matrix.shape[1] // 8, 2)
        links = np.stack([parts[result, :, :, term] for result, term in _LINKS])
        return links.transpose(1, 3, 0, 2, 4)

    def _to_round(
        self, read: Callable[[Value, int], Value], origin: Value, pixel: Value, backward: bool
    ) -> Iterator[tuple[Value, Value]]:
        code, shape, lanes = self.code, self._shape, self._lanes
        runs = shape.output_runs if backward else shape.input_runs
        if shape.shifts and not backward:
            inside, zeros = code.table(self._taps_inside()).item(pixel), code.table([0] * lanes)

        def shifted(first: int, count: int) -> Value:
            number = first // len(shape.taps[0].channels)
            dy, dx, _ = shape.taps[number]
            moved = origin + 4 * ((dy * shape.width + dx) * shape.inputs + first)
            address = ((inside & 1 << number) > 0).choose(moved, zeros)
            return address.load(ir.VectorType(FLOAT, count))

        def vector(first: int) -> Value:
            if backward or not shape.shifts:
                return read(code.value(first), lanes)
            if len(shape.taps[0].channels) % lanes == 0:
                return shifted(first, lanes)
            half = lanes // 2  # the halves may take different steps
            return shifted(first, half).shuffled(range(lanes), shifted(first + half, half))

        for index, run in enumerate(runs):
            for part, floats in enumerate(fourier.transformed(*map(vector, run))):
                yield code.value((part * len(runs) + index) * lanes), floats

    def _taps_inside(self) -> list[int]:
        """For each pixel, a bit for each tap that stays in the patch."""
        shape = self._shape
        return [
            sum(
                (0 <= y + dy < shape.height and 0 <= x + dx < shape.width) << number
                for number, (dy, dx, _) in enumerate(shape.taps)
            )
            for y, x in np.ndindex(shape.height, shape.width)
        ]

    def _multiply(
        self, levels: Value, rows: list[int], weights: Value, backward: bool, finish: Finish
    ) -> None:
        code, shape, lanes = self.code, self._shape, self._lanes
        runs = shape.input_runs if backward else shape.output_runs
        part_bytes = (shape.outputs if backward else shape.inputs) // 2
        places, firsts = code.table(rows), code.table([first for run in runs for first in run])
        for top, height in self._pieces(len(rows), _PIXELS):
            starts, line = (
                [levels + places.item(top + row) for row in range(height)],
                Variable(weights),
            )
            with code.count(firsts, firsts + 32 * len(runs), 32) as run:
                sums = [[Variable(code.value(0, self._sums)) for _ in range(4)] for _ in starts]
                with code.count(0, part_bytes, 4) as step:
                    pairs = [
                        [
                            (start + step + part * part_bytes).load(INT32).spread(lanes)
                            for part in range(4)
                        ]
                        for start in starts
                    ]
                    for link, (result, term) in enumerate(_LINKS):
                        factor = (line.value + 4 * lanes * link).load(self._sums)
                        for own, totals in zip(pairs, sums, strict=True):
                            totals[result].value += pair_products(own[term], factor)
                    line.value += 4 * lanes * len(_LINKS)
                outputs = [self._transformed_back(totals) for totals in sums]
                for turn, column in enumerate(zip(*outputs, strict=True)):
                    finish(
                        top,
                        run.item(turn),
                        [Sums(row, 0, lanes, v) for row, v in enumerate(column)],
                    )

    def _transformed_back(self, totals: list[Variable]) -> list[Value]:
        return fourier.transformed_back(*(t.value.cast("sitofp", self._floats) for t in totals))
