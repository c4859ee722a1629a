"""Ways to do a product in fewer multiply-adds, with no approximation.

Each turns a few inputs into *parts* by adding them, multiplies each part by a matrix of its own,
and adds the results up into a few outputs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from upscale.engines.cpu.crossing import MOST_FACTOR
from upscale.engines.cpu.emit import Value
from upscale.engines.cpu.numbers import Floats
from upscale.networks.fourier import transformed, transformed_back

Read = Callable[[int, int], Value]  # the vector at one of the planes, so many pixels to the right
Addend = Callable[[Value], Value]


@dataclass(frozen=True)
class Transform(ABC):
    planes: ClassVar[int]  # that it reads together, and as many channels that it writes
    terms: ClassVar[int]  # the most inputs in a part
    crosses: ClassVar[bool] = False  # its sums are long enough for `crossing.py` to pay
    span: ClassVar[int]  # the vectors of pixels that one vector of a part stands for
    factors: ClassVar[Floats]  # from the weights of the inputs to those of the parts
    starts: ClassVar[Floats]  # from the biases of the outputs to the parts' first values

    @property
    def parts(self) -> int:
        return len(self.factors)

    @property
    def share(self) -> float:
        """What it takes of each int16 input, so that its parts fit 16 bits too.

        That is a little under an equal share, which would round many halves and all of them up.
        """
        room = MOST_FACTOR + 9 if self.crosses else 2**9
        return (2**15 - room) // self.terms / 2**15

    def most_weight(self, dy: int) -> float:
        """In int16, for the inputs of one row. A factor is a sum of several weights."""
        most_factor = MOST_FACTOR if self.crosses and dy else 2**15 - 1
        return most_factor / float(np.abs(self.factors).sum(1).max()) - 1

    @abstractmethod
    def parts_of(self, read: Read, addend: Addend, lanes: int) -> list[Value]: ...

    @abstractmethod
    def outputs(self, parts: Sequence[Value]) -> list[list[Value]]:
        """For each channel, its vectors."""

    def in_whole_numbers(self, weights: Floats) -> Floats:
        """The weights that integer factors are to be made from."""
        return weights


class Fourier(Transform):
    """For tied weights, in 5/16 of the multiply-adds.

    In the order of its orbits, a tied matrix is made of 4×4 circulant blocks. A Fourier transform
    of length four makes each block two real factors and a complex one, which takes three products.
    """

    planes, terms, span = 4, 4, 1
    factors = np.array(
        [[1, 1, 1, 1], [1, -1, 1, -1], [2, 0, -2, 0], [-2, 2, 2, -2], [2, 2, -2, -2]], "f"
    ) / np.float32(4)
    starts = np.array(
        [[1, 1, 0, 2, 0], [1, -1, 0, 0, -2], [1, 1, 0, -2, 0], [1, -1, 0, 0, 2]], "f"
    ) / np.float32(4)

    def parts_of(self, read: Read, addend: Addend, lanes: int) -> list[Value]:
        whole, alternating, real, imaginary = transformed(*(addend(read(i, 0)) for i in range(4)))
        return [whole, alternating, real + imaginary, imaginary, real]

    def outputs(self, parts: Sequence[Value]) -> list[list[Value]]:
        turns = transformed_back(parts[0], parts[1], parts[2] + parts[3], parts[2] - parts[4])
        return [[turn] for turn in turns]


class Winograd(Transform):
    """For any 3×3 layer: along a row, F(2, 3) makes two pixels from four products, not six."""

    planes, terms, span = 1, 2, 2
    crosses = True
    factors = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], "f") / np.float32(2)
    starts = np.array([[0, 1, 0, 0]], "f")

    def parts_of(self, read: Read, addend: Addend, lanes: int) -> list[Value]:
        a, b, c, d = (
            addend(read(0, dx).shuffled(order, read(0, dx + lanes)))
            for dx in (-1, 1)
            for order in _evens_and_odds(lanes)
        )
        return [a - c, b + c, c - b, b - d]

    def outputs(self, parts: Sequence[Value]) -> list[list[Value]]:
        evens, odds = parts[0] + parts[1] + parts[2], parts[1] - parts[2] - parts[3]
        back = _evens_and_odds(evens.type.count).ravel().argsort().reshape(2, -1)
        return [[evens.shuffled(order, odds) for order in back]]

    def in_whole_numbers(self, weights: Floats) -> Floats:
        """With an even sum, the factors are whole too. Then even and odd pixels come out alike."""
        rounded: Floats = np.rint(weights)
        errors = weights - rounded
        worst = np.abs(errors).argmax(-1)[..., None] == np.arange(3)
        odd = rounded.sum(-1, keepdims=True).astype(np.int32) & 1
        rounded += np.copysign(worst * odd, errors)
        return rounded


def _evens_and_odds(lanes: int) -> np.ndarray:
    """Of two vectors. Each pixel stays within its 128 bits, which takes one instruction."""
    evens = np.add.outer(np.arange(0, lanes, 4), [0, 2, lanes, lanes + 2]).ravel()
    return np.stack([evens, evens + 1])
