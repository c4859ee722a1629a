"""Where every row of every step lives while one tile is computed."""

import numpy as np
from numpy.typing import NDArray

from upscale.engines.base import Tile
from upscale.engines.cpu.jit import address_of
from upscale.engines.cpu.kernels import BORDER, CopyKernel
from upscale.engines.cpu.program import Port, Program
from upscale.images.pixels import Pixels

_LINE = 16  # floats in a cache line
_BANDS_A_THREAD = 24
_MOST_THREADS = 64  # each needs scratch of its own
_GUARD = 1  # a plane before the first, which holds its left border


class Layout:
    """The workspace is planes of one pitch: zeros, gains, carried rows, then each thread's scratch.

    Most rows are made and used up within a band, in the thread's scratch. The few that later
    bands read go to a ring that holds several generations of them.
    """

    def __init__(self, program: Program, tile: Tile, threads: int) -> None:
        self._program, self._tile = program, tile
        scale = program.network.inputs[0].scale
        self._height, self.width = (side // scale for side in tile.inputs[0].shape[:2])
        # Tall bands pass fewer rows between cores; short ones share the work more evenly.
        self.band_rows = band_rows = min(max(self._height // (_BANDS_A_THREAD * threads), 2), 8)
        self.bands = -(-(tile.keep.bottom + int(program.lag.max())) // band_rows)
        self.threads = min(threads, self.bands, _MOST_THREADS)
        lanes = program.target.lanes
        self._vectors = max(-(-self.width // lanes), 2)
        # An odd number of lines spreads the planes over all the cache's sets.
        self._pitch = (-(-(self._vectors * lanes + BORDER) // _LINE) | 1) * _LINE
        self._carried = np.minimum(program.carried, band_rows)
        # A map that lives long needs more generations, or the threads would wait for each other.
        self._slack = 1 + (2 * (self.threads - 1) * program.lifetime).astype(np.int64)
        self._generations = -(-program.carried // band_rows) + self._slack
        rows = np.where(program.moving, self._carried * self._generations, 1)
        self._zeros = _GUARD + int(program.planes.max())
        ends = self._zeros + (rows * program.planes).cumsum()
        self._ring, self._scratch = ends - rows * program.planes, int(ends[-1])
        self._planes = self._scratch + self.threads * band_rows * program.slot_planes
        self.floats = self._planes * self._pitch + _LINE

    def place(self, workspace: NDArray[np.float32]) -> dict[str, NDArray[np.generic]]:
        """Prepare `workspace`, and return the job's tables of addresses into it."""
        aligned = workspace[-workspace.ctypes.data // 4 % _LINE :]
        planes = aligned[: self._planes * self._pitch].reshape(self._planes, self._pitch)
        planes[: self._zeros] = 0
        planes[:, -BORDER:] = 0  # the next plane's left border, which no kernel writes
        program, pitch = self._program, 4 * self._pitch
        steps = len(program.steps)
        rows = np.full((2 * steps, self._height + 2 * BORDER), planes.ctypes.data + _GUARD * pitch)
        own, callers = rows[:steps, BORDER:-BORDER], rows[steps:, BORDER:-BORDER]
        own[:] = planes.ctypes.data + self._row_planes() * pitch
        records = self._records()
        for index, step in program.gains:
            planes[self._ring[index] :][: step.channels, :-BORDER] = self._tile.gains[step.name][
                :, None
            ]
        self._fill_edge_gains(planes, own)
        for port, array in zip(program.ports, [*self._tile.inputs, self._tile.out], strict=True):
            self._connect(port, array, records, callers)
        table, dy, plane, dx = program.entries
        entries = np.empty((len(table), 2), np.int64)
        entries[:, 0], entries[:, 1] = table * rows.shape[1] + BORDER + dy, plane * pitch + 4 * dx
        return {"records": records, "entries": entries, "rows": rows}

    def _row_planes(self) -> NDArray[np.int64]:
        """For each step and row, the number of its first plane."""
        program = self._program
        band, row = np.divmod(np.arange(self._height) + program.lag[:, None], self.band_rows)
        planes, carried = program.planes[:, None], self._carried[:, None]
        scratch = (
            band % self.threads * program.slot_planes + program.slots[:, None]
        ) * self.band_rows
        in_ring = row - (self.band_rows - carried)
        ring = (
            self._ring[:, None] + (band % self._generations[:, None] * carried + in_ring) * planes
        )
        moving = np.where(in_ring >= 0, ring, self._scratch + scratch + row * planes)
        numbers: NDArray[np.int64] = np.where(program.moving[:, None], moving, self._ring[:, None])
        return numbers

    def _records(self) -> NDArray[np.void]:
        """Each step covers the kept box and only the margin that later steps still need."""
        program, keep, lanes = self._program, self._tile.keep, self._program.target.lanes
        records = program.records.copy()
        top, left, bottom, right = program.margin.T
        records["top"] = np.maximum(keep.top - top, 0)
        records["bottom"] = np.minimum(keep.bottom + bottom, self._height) * (
            records["entries"] > 0
        )
        first = np.clip((keep.left - left) // lanes, 0, self._vectors - 2)
        last = np.clip(-(-(keep.right + right) // lanes), first + 2, self._vectors)
        records["left"], records["right"] = first * lanes * 4, last * lanes * 4
        records["width"], records["pitch"] = 4 * self.width, 4 * self._pitch
        for name in ("source_pitch", "times_pitch"):  # the program gave them in planes
            records[name] *= 4 * self._pitch
        records["wait_bands"] = np.where(self._carried, self._slack, self.bands)
        return records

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
            keep = self._tile.keep
            corners = corners - (keep.top * port.node.scale, keep.left * port.node.scale)
            records["left"][steps], records["right"][steps] = 4 * keep.left, 4 * keep.right
        starts = array.ctypes.data + corners @ (down, across)
        rows[steps] = starts[:, None] + np.arange(self._height) * (down * port.node.scale)
