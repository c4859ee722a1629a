"""How later steps use each step's rows. That decides how long they live, and where."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from upscale.engines.cpu.method import Method, method_for
from upscale.engines.cpu.numbers import FIXED, FP32, NumberFormat
from upscale.engines.lowering import GROUP, Product, Step, last_reader_numbers
from upscale.system.arithmetic import rounded_up

Table = NDArray[np.int64]


@dataclass
class Usage:
    last_reader: int  # the number of a step
    lag: int = 0  # how many rows it works above the band's own place
    carried: int = 0  # rows at the foot of a band that later bands read
    reach: int = 0  # how many rows away it is read
    margin: list[int] = field(default_factory=lambda: [0, 0, 0, 0])  # top, left, bottom, right
    fp32_planes: int = 0
    packed_planes: int = 0  # a second copy, for the products that take a narrower format
    method: Method | None = None  # of a product

    @property
    def planes(self) -> int:
        return self.fp32_planes + self.packed_planes


def trace_usage(steps: list[Step], numbers: NumberFormat) -> dict[Step, Usage]:
    last = last_reader_numbers(steps)
    usage = {step: Usage(last_reader=last[index]) for index, step in enumerate(steps)}
    for step in steps:  # a step must wait for the lowest row that it reads
        usage[step].lag = max((usage[r.source].lag + abs(r.dy) for r in step.reads), default=0)
    for step in reversed(steps):
        reader = usage[step]
        if isinstance(step, Product):
            wanted = bool(reader.fp32_planes), bool(reader.packed_planes)
            reader.method = method_for(step, numbers, *wanted)
        for (source, dy, dx, _), taken_as in zip(step.reads, _formats(step, reader), strict=True):
            use, planes = usage[source], rounded_up(source.channels, GROUP)
            use.carried = max(use.carried, reader.lag + abs(dy) - use.lag)
            use.reach = max(use.reach, abs(dy))
            top, left, bottom, right = reader.margin
            use.margin = list(map(max, use.margin, (top - dy, left - dx, bottom + dy, right + dx)))
            if taken_as == FP32:
                use.fp32_planes = planes
            else:
                use.packed_planes = planes // taken_as.per_lane
    return usage


def _formats(step: Step, use: Usage) -> list[NumberFormat]:
    """The format of each of its reads."""
    if not (isinstance(step, Product) and use.method):
        return [FP32] * len(step.reads)
    formats = [use.method.reads] * len(step.terms)
    if step.times:
        formats.append(FP32)
    if step.plus:
        formats.append(FIXED if use.method.finish.in_integers else FP32)
    return formats
