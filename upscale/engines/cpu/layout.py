"""Where every row of every step lives while one tile is computed."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from upscale.engines.base import Box, Tile
from upscale.engines.cpu.jit import address_of
from upscale.engines.cpu.kernels import BORDER, CopyKernel
from upscale.engines.cpu.program import Port, Program
from upscale.engines.cpu.workspace import LINE, Workspace
from upscale.images.pixels import Pixels

_BANDS_A_THREAD = 24
_TALLEST_BAND = 8
_MOST_THREADS = 64  # each needs scratch of its own
_GUARD = 1  # a plane before the first, which holds its left border


class Shape(NamedTuple):
    """A tile's size on the input's grid, and the part of it that is kept."""

    height: int
    width: int
    keep: Box

    @classmethod
    def of(cls, tile: Tile, program: Program) -> Self:
        scale, (height, width, _) = program.network.inputs[0].scale, tile.inputs[0].shape
        return cls(height // scale, width // scale, tile.keep)


class Layout:
    """The workspace is planes of one pitch: zeros, gains, carried rows, then each thread's scratch.

    Most rows are made and used up within a band, in the thread's scratch. The few that later
    bands read go to a ring that holds several generations of them.
    """

    def __init__(self, program: Program, shape: Shape, threads: int) -> None:
        self._program, self.shape = program, shape
        self._height, self.width, keep = shape
        # Rows that pass between cores are slow. Two threads can avoid nearly all of them: each
        # takes a half, and they meet in the middle. More halves would need too much memory.
        self.halves = 2 if threads == 2 else 1
        middle = (keep.top + keep.bottom) // 2 if self.halves == 2 else self._height
        self.length = max(middle, self._height - middle)
        self.origins = [middle - self.length, middle + self.length - 1][: self.halves]
        threads //= self.halves
        # Tall bands keep fewer rows for later ones; short ones share the work more evenly.
        even = self._height // (_BANDS_A_THREAD * threads) if threads > 1 else _TALLEST_BAND
        self.band_rows = band_rows = min(max(even, 2), _TALLEST_BAND)
        self.bands = -(-(self.length + int(program.lag.max())) // band_rows)
        self.threads = min(threads, self.bands, _MOST_THREADS)  # in each half
        lanes = program.target.lanes
        self._vectors = max(-(-self.width // lanes), 2)
        # An odd number of lines spreads the planes over all the cache's sets.
        self._pitch = (-(-(self._vectors * lanes + BORDER) // LINE) | 1) * LINE
        self._carried = np.minimum(program.carried, band_rows)
        # A map that lives long needs more generations, or the threads would wait for each other.
        self._slack = 1 + (2 * (self.threads - 1) * program.lifetime).astype(np.int64)
        self._generations = -(-program.carried // band_rows) + self._slack
        self._meeting = program.reach * (self.halves - 1)  # rows that the other half reads
        self._ring_rows = self._carried * self._generations + self._meeting
        rows = np.where(program.moving, self._ring_rows * self.halves, 1)
        self._zeros = _GUARD + int(program.planes.max())
        ends = self._zeros + (rows * program.planes).cumsum()
        self._ring, self._scratch = ends - rows * program.planes, int(ends[-1])
        self._planes = self._scratch + self.halves * self.threads * band_rows * program.slot_planes

    def place(self, workspace: Workspace, tile: Tile) -> dict[str, NDArray[np.generic]]:
        """Prepare `workspace`, and return the job's tables of addresses into it."""
        planes = workspace.planes(self._planes, self._pitch)
        planes[: self._zeros] = 0
        program, pitch = self._program, 4 * self._pitch
        steps = len(program.steps)
        rows = np.full((2 * steps, self._height + 2 * BORDER), planes.ctypes.data + _GUARD * pitch)
        own, callers = rows[:steps, BORDER:-BORDER], rows[steps:, BORDER:-BORDER]
        own[:] = planes.ctypes.data + self._row_planes * pitch
        records = self._records.copy()
        for index, step in program.gains:
            planes[self._ring[index] :][: step.channels, :-BORDER] = tile.gains[step.name][:, None]
        self._fill_edge_gains(planes, own)
        for port, array in zip(program.ports, [*tile.inputs, tile.out], strict=True):
            self._connect(port, array, records, callers)
        return {"records": self._for_each_half(records), "entries": self._entries, "rows": rows}

    @cached_property
    def _entries(self) -> NDArray[np.int64]:
        """For each address: where its row is listed, and the bytes from that row's start."""
        table, dy, plane, dx = self._program.entries
        listed = table * (self._height + 2 * BORDER) + BORDER + dy
        return np.stack([listed, 4 * (plane * self._pitch + dx)], axis=1)

    @cached_property
    def _row_planes(self) -> NDArray[np.int64]:
        """For each step and row, the number of its first plane."""
        program = self._program
        y = np.arange(self._height)
        half = y >= self.origins[0] + self.length
        place = np.where(half, self.origins[-1] - y, y - self.origins[0])
        band, row = np.divmod(place + program.lag[:, None], self.band_rows)
        planes, carried = program.planes[:, None], self._carried[:, None]
        thread = half * self.threads + band % self.threads
        scratch = (thread * program.slot_planes + program.slots[:, None]) * self.band_rows
        in_band_foot, to_middle = row - (self.band_rows - carried), self.length - 1 - place
        meeting = self._meeting[:, None]
        in_ring = np.where(
            to_middle < meeting,
            to_middle,
            meeting + band % self._generations[:, None] * carried + in_band_foot,
        )
        ring = self._ring[:, None] + (half * self._ring_rows[:, None] + in_ring) * planes
        kept = (in_band_foot >= 0) | (to_middle < meeting)
        moving = np.where(kept, ring, self._scratch + scratch + row * planes)
        numbers: NDArray[np.int64] = np.where(program.moving[:, None], moving, self._ring[:, None])
        return numbers

    @cached_property
    def _records(self) -> NDArray[np.void]:
        """Each step covers the kept box and only the margin that later steps still need."""
        program, keep, lanes = self._program, self.shape.keep, self._program.target.lanes
        records = program.records.copy()
        top, left, bottom, right = program.margin.T
        records["top"] = np.maximum(keep.top - top, 0)
        records["bottom"] = np.minimum(keep.bottom + bottom, self._height) * (
            records["entries"] > 0
        )
        first = np.clip((keep.left - left) // lanes, 0, self._vectors - 2) & -2  # on a cache line
        last = np.clip(-(-(keep.right + right) // lanes), first + 2, self._vectors)
        records["left"], records["right"] = first * lanes * 4, last * lanes * 4
        records["width"], records["pitch"] = 4 * self.width, 4 * self._pitch
        for name in ("source_pitch", "times_pitch"):  # the program gave them in planes
            records[name] *= 4 * self._pitch
        records["wait_bands"] = np.where(self._carried, self._slack, self.bands)
        return records

    def _for_each_half(self, records: NDArray[np.void]) -> NDArray[np.void]:
        """A half counts its rows from its origin towards the middle."""
        halves = np.stack([records] * self.halves)
        top, bottom = records["top"], records["bottom"]
        halves[0]["top"], halves[0]["bottom"] = top - self.origins[0], bottom - self.origins[0]
        for lower, origin in zip(halves[1:], self.origins[1:], strict=True):
            lower["top"], lower["bottom"] = origin + 1 - bottom, origin + 1 - top
        halves["bottom"] = np.minimum(halves["bottom"], self.length)
        return halves

    def _fill_edge_gains(self, planes: NDArray[np.float32], rows: NDArray[np.int64]) -> None:
        """Each has one plane for the inner rows, and the next for the row at the edge."""
        steps, sides, gains = self._program.edges
        inner = self._ring[steps]
        planes[inner, :-BORDER] = 1
        planes[inner, np.where(sides[:, 1] < 0, 0, self.width - 1)] = gains[:, 1]
        planes[inner + 1] = planes[inner] * gains[:, :1]
        rows[steps, np.where(sides[:, 0] < 0, 0, -1)] += 4 * self._pitch

    def _connect(
        self, port: Port, array: Pixels, records: NDArray[np.void], rows: NDArray[np.int64]
    ) -> None:
        """Point the Loads or Stores of one of the caller's arrays at their phases of it."""
        steps, (down, across, channel) = port.steps, array.strides
        kernel = CopyKernel(
            port.node.channels, array.dtype.name, port.inward, mean=array.shape[2] == 1
        )
        records["kernel"][steps] = address_of(kernel, self._program.target)
        records["pixel_stride"][steps], records["channel_stride"][steps] = (
            across * port.node.scale,
            channel,
        )
        corners = port.phases
        if not port.inward:  # the result holds the kept box alone
            keep = self.shape.keep
            corners = corners - (keep.top * port.node.scale, keep.left * port.node.scale)
            records["left"][steps], records["right"][steps] = 4 * keep.left, 4 * keep.right
        starts = array.ctypes.data + corners @ (down, across)
        rows[steps] = starts[:, None] + np.arange(self._height) * (down * port.node.scale)
