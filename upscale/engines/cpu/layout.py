"""Where every row of every step lives while one tile is computed.

docs/architecture.md has a diagram. Most rows are made and used up within a band, in the thread's
*scratch*. The few that later bands read go to the step's *ring*, which holds several generations.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from upscale.engines.base import Tile
from upscale.engines.cpu.copy_kernel import CopyKernel
from upscale.engines.cpu.jit import address_of
from upscale.engines.cpu.program import Port, Program
from upscale.engines.cpu.record import BORDER
from upscale.engines.cpu.schedule import Schedule, Shape
from upscale.engines.cpu.usage import Table
from upscale.engines.cpu.workspace import LINE, Workspace
from upscale.images.pixels import Pixels
from upscale.system.arithmetic import ceil_div

_FLOAT = 4  # bytes
_GUARD = 1  # a plane before the first, which holds its left border


class Layout:
    """Positions are counted in planes, of one pitch. Arrays have an item for each step."""

    def __init__(self, program: Program, shape: Shape) -> None:
        self._program, self.shape = program, shape
        self.schedule = schedule = Schedule(shape, int(program.lag.max()))
        self._vectors = max(ceil_div(shape.width, program.target.lanes), program.fewest_vectors)
        lines = ceil_div(self._vectors * program.target.lanes + BORDER, LINE)
        lines |= 1  # an odd pitch spreads the planes over all the cache's sets
        self._pitch = lines * LINE  # floats

        self._carried = np.minimum(program.carried, schedule.band_rows)  # rows in a generation
        # A map that lives long needs spare generations, or the threads would wait for each other.
        self._slack = 1 + (2 * (schedule.threads - 1) * program.lifetime).astype(np.int64)
        self._generations = ceil_div(program.carried, schedule.band_rows) + self._slack
        self._meeting = program.reach * (schedule.halves - 1)  # rows that the other half reads
        self._ring_rows = self._meeting + self._carried * self._generations  # in each half

        # In order: the guard, a row of zeros, each step's ring or gain, each thread's scratch.
        self._zeros_end = _GUARD + int(program.planes.max())
        sizes = np.where(program.moving, self._ring_rows * schedule.halves, 1) * program.planes
        self._rings = self._zeros_end + sizes.cumsum() - sizes
        self._scratch = self._zeros_end + int(sizes.sum())
        self._thread_planes = schedule.band_rows * program.slot_planes
        self._planes = self._scratch + schedule.halves * schedule.threads * self._thread_planes

    def place(
        self, workspace: Workspace, tile: Tile, overflow: int
    ) -> dict[str, NDArray[np.generic]]:
        """Prepare `workspace`, and return the job's tables of addresses into it.

        A kernel whose result does not fit sets the number at the address `overflow`.
        """
        program, steps = self._program, len(self._program.steps)
        planes, pitch_bytes = workspace.planes(self._planes, self._pitch), _FLOAT * self._pitch
        planes[: self._zeros_end] = 0
        # The row tables. Rows above and below the tile are the row of zeros.
        zeros = planes.ctypes.data + _GUARD * pitch_bytes
        rows = np.full((2 * steps, self.shape.height + 2 * BORDER), zeros)
        own, callers = rows[:steps, BORDER:-BORDER], rows[steps:, BORDER:-BORDER]
        own[:] = planes.ctypes.data + self._first_planes * pitch_bytes
        for index, step in program.gains:
            first = self._rings[index]
            planes[first : first + step.channels, :-BORDER] = tile.gains[step.name][:, None]
        self._fill_edge_gains(planes, own)
        records = self._records.copy()
        records["overflow"] = overflow
        for port, array in zip(program.ports, [*tile.inputs, tile.out], strict=True):
            self._connect(port, array, records, callers)
        halves = np.stack([records] * self.schedule.halves)
        for half, copy in enumerate(halves):
            places = self.schedule.places_between(half, records["top"], records["bottom"])
            copy["top"], copy["bottom"] = places
        return {"records": halves, "entries": self._entries, "rows": rows}

    @cached_property
    def _entries(self) -> Table:
        """For each address: where its row is listed, and the bytes from that row's start."""
        table, dy, plane, dx = self._program.entries
        listed = table * (self.shape.height + 2 * BORDER) + BORDER + dy
        return np.stack([listed, _FLOAT * (plane * self._pitch + dx)], axis=1)

    @cached_property
    def _first_planes(self) -> Table:
        """For each step and each row of the tile."""
        program, schedule = self._program, self.schedule
        half, place = schedule.halves_and_places()
        band, row = np.divmod(place + program.lag[:, None], schedule.band_rows)
        planes, carried = program.planes[:, None], self._carried[:, None]

        thread = half * schedule.threads + band % schedule.threads
        slot = thread * self._thread_planes + program.slots[:, None] * schedule.band_rows
        in_scratch = self._scratch + slot + row * planes

        # A ring starts with the rows next to the other half. Its generations follow.
        to_middle, meeting = schedule.length - 1 - place, self._meeting[:, None]
        is_meeting = to_middle < meeting
        row_in_foot = row - (schedule.band_rows - carried)
        generation = band % self._generations[:, None]
        ring_row = np.where(is_meeting, to_middle, meeting + generation * carried + row_in_foot)
        in_ring = self._rings[:, None] + (half * self._ring_rows[:, None] + ring_row) * planes

        moving = np.where(is_meeting | (row_in_foot >= 0), in_ring, in_scratch)
        first: Table = np.where(program.moving[:, None], moving, self._rings[:, None])
        return first

    @cached_property
    def _records(self) -> NDArray[np.void]:
        """Each step covers the kept box and only the margin that later steps still need."""
        program, keep, lanes = self._program, self.shape.keep, self._program.target.lanes
        records = program.records.copy()
        top, left, bottom, right = program.margin.T
        has_work = records["entries"] > 0
        records["top"] = np.maximum(keep.top - top, 0)
        records["bottom"] = np.minimum(keep.bottom + bottom, self.shape.height) * has_work
        first = np.clip((keep.left - left) // lanes, 0, self._vectors - program.fewest_vectors)
        first -= first % 2  # so that it starts on a cache line
        last = ceil_div(keep.right + right, lanes)
        last = np.clip(last, first + program.fewest_vectors, self._vectors)
        records["left"], records["right"] = first * lanes * _FLOAT, last * lanes * _FLOAT
        records["needed_left"] = _FLOAT * (keep.left - left)
        records["needed_right"] = _FLOAT * np.minimum(keep.right + right, self.shape.width)
        records["width"], records["pitch"] = _FLOAT * self.shape.width, _FLOAT * self._pitch
        for name in ("source_pitch", "times_pitch"):  # the program gave them in planes
            records[name] *= _FLOAT * self._pitch
        records["wait_bands"] = np.where(self._carried, self._slack, self.schedule.bands)
        return records

    def _fill_edge_gains(self, planes: NDArray[np.float32], rows: Table) -> None:
        """Each has one plane for the inner rows, and the next for the row at the edge."""
        steps, sides, gains = self._program.edges
        edge_rows = np.where(sides[:, 0] < 0, 0, self.shape.height - 1)
        edge_columns = np.where(sides[:, 1] < 0, 0, self.shape.width - 1)
        inner = self._rings[steps]
        planes[inner, :-BORDER] = 1
        planes[inner, edge_columns] = gains[:, 1]
        planes[inner + 1] = planes[inner] * gains[:, :1]
        rows[steps, edge_rows] += _FLOAT * self._pitch

    def _connect(self, port: Port, array: Pixels, records: NDArray[np.void], rows: Table) -> None:
        """Point the Loads or Stores of one of the caller's arrays at their phases of it."""
        steps, scale, (down, across, channel) = port.steps, port.node.scale, array.strides
        grey = array.shape[2] == 1
        kernel = CopyKernel(port.node.channels, array.dtype.name, port.inward, mean=grey)
        records["kernel"][steps] = address_of(kernel, self._program.target)
        records["pixel_stride"][steps] = across * scale
        records["channel_stride"][steps] = channel
        corners = port.phases
        if not port.inward:  # the result holds the kept box alone
            keep = self.shape.keep
            corners = corners - (keep.top * scale, keep.left * scale)
            records["left"][steps] = _FLOAT * keep.left
            records["right"][steps] = _FLOAT * keep.right
        starts = array.ctypes.data + corners @ (down, across)
        rows[steps] = starts[:, None] + np.arange(self.shape.height) * (down * scale)
