"""The innermost loop of every product."""

from collections.abc import Sequence

from llvmlite import ir

from upscale.engines.cpu.emit import Value, Variable
from upscale.engines.cpu.numbers import NumberFormat
from upscale.engines.cpu.target import Target


class RegisterTile:
    """Sums for some rows of a matrix and some vectors of pixels. It moves `weights` on.

    The weights are the rows' first values, and then one for each row and line of operands.
    """

    def __init__(
        self, rows: int, vectors: int, numbers: NumberFormat, target: Target, weights: Variable
    ) -> None:
        self._numbers, self._target, self._weights = numbers, target, weights
        self._sums = [[Variable(self._weight(row)) for _ in range(vectors)] for row in range(rows)]
        weights.value += 4 * rows

    @staticmethod
    def most_rows(vectors: int, numbers: NumberFormat, target: Target) -> int:
        """The rest of the registers hold a line of operands and a weight."""
        return (target.registers - numbers.spare_registers(target) - 1 - vectors) // vectors

    def add(self, lines: Sequence[Value]) -> None:
        """Each line is the address of an operand for each pixel."""
        numbers, target, rows = self._numbers, self._target, len(self._sums)
        vector = ir.VectorType(numbers.sum_type, target.lanes)
        for k, line in enumerate(lines):
            pixels = [(line + 4 * target.lanes * v).load(vector) for v in range(len(self._sums[0]))]
            for row, totals in enumerate(self._sums):
                factor = self._weight(k * rows + row)
                for total, source in zip(totals, pixels, strict=True):
                    total.value = numbers.multiply_add(target, source, factor, total.value)
        self._weights.value += 4 * rows * len(lines)

    def row(self, row: int) -> list[Value]:
        return [total.value for total in self._sums[row]]

    def _weight(self, index: int) -> Value:
        weight = (self._weights.value + 4 * index).load(self._numbers.sum_type)
        return weight.spread(self._target.lanes)
