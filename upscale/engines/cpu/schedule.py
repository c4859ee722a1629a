"""How the threads share the rows of one tile."""

from typing import NamedTuple, Self

import numpy as np

from upscale.engines.base import Tile
from upscale.engines.cpu.program import Program
from upscale.engines.cpu.usage import Table
from upscale.images.box import Box
from upscale.system.arithmetic import ceil_div

_BANDS_A_THREAD = 24
_LOWEST_BAND, _TALLEST_BAND = 2, 8
_MOST_THREADS = 64  # each needs scratch of its own


class Shape(NamedTuple):
    """A tile's size on the input's grid, the part of it that is kept, and the threads it gets."""

    height: int
    width: int
    keep: Box
    threads: int

    @classmethod
    def of(cls, tile: Tile, program: Program, threads: int) -> Self:
        scale, (height, width, _) = program.network.inputs[0].scale, tile.inputs[0].shape
        return cls(height // scale, width // scale, tile.keep, threads)


class Schedule:
    """The threads take *bands* of a few rows in turn.

    Rows that pass between cores are slow. Exactly two threads can avoid nearly all of them: one
    works down from the top and one up from the bottom. More such halves would need too much memory.
    A row's *place* is its distance from its half's origin.
    """

    def __init__(self, shape: Shape, deepest_lag: int) -> None:
        self.halves = 2 if shape.threads == 2 else 1
        self._height = shape.height
        self._middle = (
            (shape.keep.top + shape.keep.bottom) // 2 if self.halves == 2 else shape.height
        )
        # Both halves are given the longer one's length, so that they reach the middle together.
        self.length = max(self._middle, shape.height - self._middle)
        self.origins = [self._middle - self.length, self._middle + self.length - 1][: self.halves]
        threads = shape.threads // self.halves
        # Tall bands keep fewer rows for later ones; short ones share the work more evenly.
        even = shape.height // (_BANDS_A_THREAD * threads) if threads > 1 else _TALLEST_BAND
        self.band_rows = min(max(even, _LOWEST_BAND), _TALLEST_BAND)
        self.bands = ceil_div(self.length + deepest_lag, self.band_rows)
        self.threads = min(threads, self.bands, _MOST_THREADS)  # in each half

    def halves_and_places(self) -> tuple[Table, Table]:
        """Of each row of the tile."""
        y = np.arange(self._height)
        lower = y >= self._middle
        return lower.astype(np.int64), np.where(lower, self.origins[-1] - y, y - self.origins[0])

    def places_between(self, half: int, top: Table, bottom: Table) -> tuple[Table, Table]:
        """The first place of these rows in a half, and the one after their last."""
        origin = self.origins[half]
        start, stop = (
            (origin + 1 - bottom, origin + 1 - top) if half else (top - origin, bottom - origin)
        )
        return start, np.minimum(stop, self.length)
