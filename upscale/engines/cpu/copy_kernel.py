"""The kernel at either end of a network."""

from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from upscale.engines.cpu.emit import FLOAT, INT32, Code, Type, Value
from upscale.engines.cpu.record import ARGUMENTS, GATHERED, OUT, RECORD, clear_right_border
from upscale.engines.cpu.target import Target

_PIXELS = 64  # that are converted at a time


def room_for(channels: int) -> int:
    """The bytes that storing them needs beside the planes."""
    return 4 * _PIXELS * channels


@dataclass(frozen=True)
class CopyKernel:
    """Moves a row between planes and the caller's H×W×C array, converting its numbers."""

    channels: int
    dtype: str
    inward: bool
    mean: bool  # the array has one channel, for the mean of the planes

    def emit(self, target: Target) -> str:
        code = Code(ARGUMENTS)
        step, addresses = code.fields(code.arguments[0], RECORD), code.arguments[1]
        right = step["right"].at_most(step["width"])
        if self.inward:
            planes, array = addresses.item(OUT), addresses.item(GATHERED)
            self._load(step, planes, array, right)
            clear_right_border(code, step, planes, code.value(self.channels))
        else:
            array, planes = addresses.item(OUT), addresses.item(GATHERED)
            with code.count(step["left"], right, 4 * _PIXELS) as x:
                self._store(step, planes, array, x, (x + 4 * _PIXELS).at_most(right), target)
        return code.finish()

    @property
    def _integer(self) -> Type | None:
        dtype = np.dtype(self.dtype)
        return ir.IntType(8 * dtype.itemsize) if dtype.kind == "u" else None

    @property
    def _peak(self) -> float:
        return float(np.iinfo(self.dtype).max)

    def _load(self, step: dict[str, Value], planes: Value, array: Value, right: Value) -> None:
        with array.code.count(step["left"], right, 4) as x:
            pixel = array + (x >> 2) * step["pixel_stride"]
            for channel in range(self.channels):
                value = (pixel + step["channel_stride"] * channel).load(self._integer or FLOAT)
                if self._integer:
                    value = value.cast("uitofp", FLOAT) / self._peak
                (planes + step["pitch"] * channel + x).store(value)

    def _store(
        self,
        step: dict[str, Value],
        planes: Value,
        array: Value,
        start: Value,
        stop: Value,
        target: Target,
    ) -> None:
        """Convert whole vectors into the panel's room, and then move them pixel by pixel."""
        code, vector = array.code, ir.VectorType(FLOAT, target.lanes)
        room, stored = code.arguments[3] - start, range(1 if self.mean else self.channels)
        with code.count(start, stop, 4 * target.lanes) as x:
            values = [(planes + step["pitch"] * c + x).load(vector) for c in range(self.channels)]
            if self.mean:
                values = [sum(values[1:], values[0]) * (1 / self.channels)]
            for channel, value in enumerate(values):
                if self._integer:
                    level = (value * self._peak + 0.5).at_least(0.0).at_most(self._peak)
                    value = level.cast("fptosi", ir.VectorType(INT32, target.lanes))
                (room + x + 4 * _PIXELS * channel).store(value)
        with code.count(start, stop, 4) as x:
            pixel = array + (x >> 2) * step["pixel_stride"]
            for channel in stored:
                bits = (room + x + 4 * _PIXELS * channel).load(INT32)
                value = bits.cast("trunc", self._integer) if self._integer else bits
                (pixel + step["channel_stride"] * channel).store(value)
