"""Runs a tile: lays it out, starts the threads, and reports their progress."""

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import numpy as np
from numpy.typing import NDArray

from upscale.engines.base import Advance, Tile
from upscale.engines.cpu.jit import address_of
from upscale.engines.cpu.layout import Layout
from upscale.engines.cpu.program import Program
from upscale.engines.cpu.target import Target, host_target
from upscale.engines.cpu.wavefront import JOB, PROGRESS_STRIDE, Wavefront
from upscale.networks import Network
from upscale.networks.operations import Weights

_Worker = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_REPORT_SECONDS = 0.1
BAND = [0]


class CpuEngine:
    def __init__(
        self, weights: Weights, threads: int, bf16: bool, target: Target | None = None
    ) -> None:
        self._weights, self._threads, self._bf16 = weights, threads, bf16
        self._target = target or host_target()
        self._programs: dict[Network, Program] = {}
        # Kept, since fresh pages cost more than a small tile. Each caller pops one of its own.
        self._workspaces: list[NDArray[np.float32]] = []

    def tile_shape(self, network: Network) -> tuple[int, int]:
        side = max(24 * network.reach, 512)
        return side, side

    def run(self, network: Network, tile: Tile, advance: Advance) -> None:
        if network not in self._programs:
            self._programs[network] = Program(network, self._weights, self._target, self._bf16)
        program = self._programs[network]
        layout = Layout(program, tile, self._threads, BAND[0] or 4)
        workspace = self._take_workspace(layout.floats)
        self._work(program, layout, layout.place(workspace), advance)
        self._workspaces.append(workspace)

    def _take_workspace(self, floats: int) -> NDArray[np.float32]:
        try:
            workspace = self._workspaces.pop()
        except IndexError:
            return np.zeros(floats, np.float32)
        return workspace if len(workspace) >= floats else np.zeros(floats, np.float32)

    def _work(
        self,
        program: Program,
        layout: Layout,
        tables: dict[str, NDArray[np.generic]],
        advance: Advance,
    ) -> None:
        progress, cancelled = (
            np.zeros((layout.bands, PROGRESS_STRIDE), np.int64),
            np.zeros(1, np.int64),
        )
        arrays = tables | {"progress": progress, "cancelled": cancelled}
        fields = {name: array.ctypes.data for name, array in arrays.items()} | _sleep()
        fields |= {"steps": len(program.steps), "bands": layout.bands}
        fields |= {"band_rows": layout.band_rows, "threads": layout.threads}
        job = np.array([fields[name] for name in JOB], np.int64)
        addresses = np.empty((layout.threads, program.records["entries"].max() + 16), np.int64)
        worker = _Worker(address_of(Wavefront(), self._target))
        reported = 0.0
        # This thread only watches, so that Ctrl-C reaches it. New threads also survive a fork.
        with ThreadPoolExecutor(layout.threads) as pool:
            try:
                running = [
                    pool.submit(worker, job.ctypes.data, thread, addresses[thread].ctypes.data)
                    for thread in range(layout.threads)
                ]
                while wait(running, _REPORT_SECONDS).not_done:
                    done = float(progress[:, 0].mean()) / len(program.steps)
                    advance(done - reported)
                    reported = done
            finally:
                cancelled[0] = 1
        advance(1 - reported)


@cache
def _sleep() -> dict[str, int]:
    """The system call with which a waiting thread gives up its core."""
    if sys.platform == "win32":
        function, time = ctypes.windll.kernel32.Sleep, 0
    else:
        function, time = ctypes.CDLL(None).usleep, 20
    return {"sleep": ctypes.cast(function, ctypes.c_void_p).value or 0, "sleep_time": time}
