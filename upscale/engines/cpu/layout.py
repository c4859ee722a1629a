"""Where every row of every step lives while one tile is computed."""

import numpy as np
from numpy.typing import NDArray

from upscale.engines.base import Tile
from upscale.engines.cpu.jit import address_of
from upscale.engines.cpu.kernels import BORDER, CopyKernel
from upscale.engines.cpu.lowering import EdgeGain, Gain, Load, Store
from upscale.engines.cpu.program import Program

_LINE = 16  # floats in a cache line
_GUARD = 1  # a plane before the first, which holds its left border


class Layout:
    """The workspace is planes of one pitch: zeros, gains, carried rows, then each thread's scratch.

    Most rows are made and used up within a band, in the thread's scratch. The few that later
    bands read go to a ring that holds several generations of them.
    """

    def __init__(self, program: Program, tile: Tile, threads: int, band_rows: int) -> None:
        self._program, self._tile = program, tile
        scale = program.network.inputs[0].scale
        self._height, self._width = (side // scale for side in tile.inputs[0].shape[:2])
        self.band_rows = band_rows
        self.bands = -(-(tile.keep.bottom + int(program.lag.max())) // band_rows)
        self.threads = min(threads, self.bands)
        lanes = program.target.lanes
        self._vectors = max(-(-self._width // lanes), 2)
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
        rows = np.full(
            (len(program.steps) + len(program.loads), self._height + 2 * BORDER),
            planes.ctypes.data + _GUARD * pitch,
        )
        inside = rows[:, BORDER:-BORDER]
        inside[: len(program.steps)] = planes.ctypes.data + self._row_planes() * pitch
        records = self._records()
        for index, step in enumerate(program.steps):
            match step:
                case Gain():
                    planes[self._ring[index] :][: step.channels, :-BORDER] = self._tile.gains[
                        step.name
                    ][:, None]
                case EdgeGain():
                    self._fill_edge_gain(step, planes[self._ring[index] :][:2], inside[index])
                case Load():
                    table = inside[len(program.steps) + program.loads.index(step)]
                    self._connect(step, records[index], table)
                case Store():
                    self._connect(step, records[index], inside[index])
        table, dy, plane, dx = program.entries.T
        entries = np.stack([table * rows.shape[1] + BORDER + dy, plane * pitch + 4 * dx], axis=1)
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
        records["width"], records["pitch"] = 4 * self._width, 4 * self._pitch
        for name in ("source_pitch", "times_pitch"):
            records[name] *= 4 * self._pitch
        records["wait_bands"] = np.where(self._carried, self._slack, self.bands)
        return records

    def _fill_edge_gain(
        self, step: EdgeGain, planes: NDArray[np.float32], rows: NDArray[np.int64]
    ) -> None:
        """The first plane serves the inner rows, and the second the row at the edge."""
        (vertical, horizontal), (row_gain, column_gain) = step.sides, step.gains
        planes[0, :-BORDER] = 1
        planes[0, 0 if horizontal < 0 else self._width - 1] = column_gain
        planes[1] = planes[0] * row_gain
        rows[0 if vertical < 0 else -1] += 4 * self._pitch

    def _connect(self, step: Load | Store, record: np.void, rows: NDArray[np.int64]) -> None:
        """Point a Load or Store at its phase of the caller's array."""
        network, keep, inward = self._program.network, self._tile.keep, isinstance(step, Load)
        if isinstance(step, Load):
            array, scale = self._tile.inputs[step.index], network.inputs[step.index].scale
        else:
            array, scale = self._tile.out, network.scale
        view = array[step.phase[0] :: scale, step.phase[1] :: scale]
        row_stride, record["pixel_stride"], record["channel_stride"] = view.strides
        kernel = CopyKernel(step.channels, view.dtype.name, inward, mean=view.shape[2] == 1)
        record["kernel"] = address_of(kernel, self._program.target)
        rows[:] = view.ctypes.data + np.arange(self._height) * row_stride
        if not inward:  # the result holds the kept box alone
            rows -= keep.top * row_stride + keep.left * view.strides[1]
            record["left"], record["right"] = 4 * keep.left, 4 * keep.right
