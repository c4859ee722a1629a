"""The memory that a tile's rows live in. It is kept from one tile to the next."""

import numpy as np
from numpy.typing import NDArray

from upscale.engines.cpu.record import BORDER, CACHE_LINE

LINE = CACHE_LINE // 4  # floats


def aligned_zeros[Number: np.generic](count: int, kind: type[Number]) -> NDArray[Number]:
    size = np.dtype(kind).itemsize
    room = np.zeros(count + CACHE_LINE // size, kind)
    return room[-room.ctypes.data % CACHE_LINE // size :][:count]


class Workspace:
    def __init__(self) -> None:
        self._floats = np.zeros(0, np.float32)
        self._pitch = self._bordered = 0
        self._rooms = np.zeros(0, np.uint8)

    def rooms(self, threads: int, size: int) -> NDArray[np.uint8]:
        """Bytes for each thread alone. `size` is in whole cache lines."""
        if len(self._rooms) < threads * size:
            self._rooms = aligned_zeros(threads * size, np.uint8)
        return self._rooms[: threads * size].reshape(threads, size)

    def planes(self, count: int, pitch: int) -> NDArray[np.float32]:
        """Each ends in zeros: the next plane's left border, which nobody may write."""
        if len(self._floats) < count * pitch:
            self._floats = aligned_zeros(count * pitch, np.float32)
            self._pitch, self._bordered = pitch, count
        planes = self._floats[: count * pitch].reshape(count, pitch)
        # Clearing them again would pull every plane out of the cache of the core that uses it.
        done = self._bordered if pitch == self._pitch else 0
        planes[done:, -BORDER:] = 0
        self._pitch, self._bordered = pitch, max(done, count)
        return planes
