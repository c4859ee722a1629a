"""Runs a tile: lays it out, sets the threads going, and reports their progress."""

import ctypes
import os
import sys
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from upscale.engines.base import Advance, Tile, scaled, tile_side
from upscale.engines.cpu.crew import Crew
from upscale.engines.cpu.jit import address_of
from upscale.engines.cpu.layout import Layout
from upscale.engines.cpu.numbers import FP32, NumberFormat
from upscale.engines.cpu.pacing import Pacing
from upscale.engines.cpu.program import Program
from upscale.engines.cpu.programs import Programs
from upscale.engines.cpu.record import BORDER
from upscale.engines.cpu.schedule import Schedule, Shape
from upscale.engines.cpu.target import Target, host_target
from upscale.engines.cpu.wavefront import JOB, PROGRESS_STRIDE, Wavefront
from upscale.networks import Network
from upscale.networks.operations import Weights

_Worker = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
_MACS_BETWEEN_REPORTS = 1e10  # about a tenth of a second


class CpuEngine:
    name, bands_ahead = "fused", 0

    def __init__(
        self,
        weights: Weights,
        threads: int,
        numbers: NumberFormat = FP32,
        target: Target | None = None,
    ) -> None:
        self._pacing, self._numbers = Pacing(threads), numbers
        self._target = target or host_target()
        self.programs = Programs(weights, self._target)
        self.overflows = 0  # the tiles that did not fit int16
        self._last_layouts: dict[Program, Layout] = {}
        self._idle: list[Crew] = []  # no lock, which a fork could leave held

    def tile_shape(self, network: Network) -> tuple[int, int]:
        return (tile_side(network),) * 2

    def run(self, network: Network, tile: Tile, advance: Advance) -> None:
        left_to_report = self._attempt(self.programs.get(network, self._numbers), tile, advance)
        if left_to_report is not None:
            self.overflows += 1
            self._attempt(self.programs.get(network, FP32), tile, scaled(advance, left_to_report))

    def _attempt(self, program: Program, tile: Tile, advance: Advance) -> float | None:
        """If a number overflows, it stops and returns the share that it has not reported."""
        crew = self._take_crew()
        shape = Shape.of(tile, program, self._pacing.threads())
        layout = self._last_layouts.get(program)
        if not layout or layout.shape != shape:  # frames and tiles are mostly of one size
            layout = self._last_layouts[program] = Layout(program, shape)
        left_to_report = self._work(program, layout, tile, crew, advance)
        self._idle.append(crew)
        return left_to_report

    def _take_crew(self) -> Crew:
        try:
            crew = self._idle.pop()
        except IndexError:
            return Crew()
        return crew if crew.process == os.getpid() else Crew()  # a fork drops threads

    def _work(
        self, program: Program, layout: Layout, tile: Tile, crew: Crew, advance: Advance
    ) -> float | None:
        schedule, cancelled = layout.schedule, np.zeros(1, np.int64)
        bands, threads = schedule.bands, schedule.threads
        arrays = layout.place(crew.workspace, tile, overflow=cancelled.ctypes.data)
        progress = np.zeros((schedule.halves, bands, PROGRESS_STRIDE), np.int64)
        arrays |= {"progress": progress, "cancelled": cancelled}
        jobs = np.array(
            [_job(program, schedule, arrays, half) for half in range(schedule.halves)], np.int64
        )
        room = 2 * program.table_bytes + program.panel_bytes
        rooms = crew.workspace.rooms(schedule.halves * threads, room)
        worker = _Worker(address_of(Wavefront(), self._target))

        def work(
            half: int, first: int, stop: int, in_use: object = (program, tile, crew, arrays)
        ) -> None:
            """`in_use` keeps the memory alive for a helper whose caller has been interrupted."""
            own_room = rooms[half * threads + first % threads]
            worker(jobs[half].ctypes.data, first, stop, own_room.ctypes.data)

        helpers = list(np.ndindex(schedule.halves, threads))[1:]
        band_macs = program.network.macs * layout.shape.width * schedule.band_rows
        at_once = threads * max(int(_MACS_BETWEEN_REPORTS / band_macs), 1)
        reported = 0
        try:
            with self._pacing.watching(schedule.halves * threads):
                for helper, (half, thread) in enumerate(helpers):
                    crew.start(helper, partial(work, half, thread, bands))
                # This thread takes its share a little at a time, so that Ctrl-C can reach it.
                while reported < bands:
                    stop = min(reported + at_once, bands)
                    work(0, reported, stop)
                    if cancelled[0]:
                        break
                    advance((stop - reported) / bands)
                    reported = stop
                crew.wait_for(len(helpers))
            return 1 - reported / bands if cancelled[0] else None
        finally:
            cancelled[0] = 1


def _job(
    program: Program, schedule: Schedule, arrays: dict[str, NDArray[np.generic]], half: int
) -> list[int]:
    own = {name: arrays[name][half] for name in ("records", "progress")}
    own["other_progress"] = arrays["progress"][-1 - half]
    fields = {name: array.ctypes.data for name, array in (arrays | own).items()} | _sleep()
    fields |= {
        "steps": len(program.steps),
        "band_rows": schedule.band_rows,
        "threads": schedule.threads,
        "table_bytes": program.table_bytes,
    }
    fields |= {"origin": schedule.origins[half], "direction": -1 if half else 1}
    fields["meeting"] = schedule.length - BORDER * (schedule.halves - 1)
    return [fields[name] for name in JOB]


@cache
def _sleep() -> dict[str, int]:
    """The system call with which a waiting thread gives up its core."""
    if sys.platform == "win32":
        function, time = ctypes.windll.kernel32.Sleep, 0
    else:
        function, time = ctypes.CDLL(None).usleep, 20
    return {"sleep": ctypes.cast(function, ctypes.c_void_p).value or 0, "sleep_time": time}
