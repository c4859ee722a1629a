"""The innermost loop of every product."""

from collections.abc import Sequence

from llvmlite import ir

from upscale.engines.cpu.crossing import crossed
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

    def offset(self, amounts: Sequence[Value]) -> None:
        """Add one vector for each vector of pixels to every row."""
        for totals in self._sums:
            for total, amount in zip(totals, amounts, strict=True):
                total.value += amount

    def add(self, lines: Sequence[Value], crossing: bool = False) -> None:
        """Each line is the address of an operand for each pixel. It may cross the first two."""
        if crossing:
            self._add_crossed(*lines[:2])
        for k in range(2 * crossing, len(lines)):
            self._add_line(k, lines[k])
        self._weights.value += 4 * len(self._sums) * len(lines)

    def _add_line(self, k: int, line: Value) -> None:
        pixels = self._operands(line)
        for row, totals in enumerate(self._sums):
            factor = self._weight(k * len(self._sums) + row)
            for total, source in zip(totals, pixels, strict=True):
                total.value = self._numbers.multiply_add(self._target, source, factor, total.value)

    def _add_crossed(self, line: Value, following: Value) -> None:
        pixels = list(zip(self._operands(line), self._operands(following), strict=True))
        for row, totals in enumerate(self._sums):
            first, second = (self._weight(n * len(self._sums) + row) for n in (0, 1))
            for total, operands in zip(totals, pixels, strict=True):
                total.value += crossed(operands, (first, second))

    def _operands(self, line: Value) -> list[Value]:
        lanes = self._target.lanes
        vector = ir.VectorType(self._numbers.sum_type, lanes)
        return [(line + 4 * lanes * v).load(vector) for v in range(len(self._sums[0]))]

    def row(self, row: int) -> list[Value]:
        return [total.value for total in self._sums[row]]

    def _weight(self, index: int) -> Value:
        weight = (self._weights.value + 4 * index).load(self._numbers.sum_type)
        return weight.spread(self._target.lanes)
