"""How later steps use each step's rows. That decides how long they live, and where."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from upscale.engines.cpu.numbers import FP32, NumberFormat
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

    @property
    def planes(self) -> int:
        return self.fp32_planes + self.packed_planes


def operand_format(step: Step, numbers: NumberFormat) -> NumberFormat:
    """The format in which a step reads its terms' rows.

    The picture itself, and the skip that blends it, stay exact: bf16 would band them. The tied
    kernel reads fp32 too, and narrows it only after its transform.
    """
    if not isinstance(step, Product) or step.depthwise or step.orbits:
        return FP32
    sources = [read.source for read in step.terms]
    features = all(isinstance(s, Product) and s.channels > 3 and not s.orbits for s in sources)
    return numbers if features else FP32


def trace_usage(steps: list[Step], numbers: NumberFormat) -> dict[Step, Usage]:
    last = last_reader_numbers(steps)
    usage = {step: Usage(last_reader=last[index]) for index, step in enumerate(steps)}
    for step in steps:  # a step must wait for the lowest row that it reads
        usage[step].lag = max((usage[r.source].lag + abs(r.dy) for r in step.reads), default=0)
    for step in reversed(steps):
        reader, operands = usage[step], operand_format(step, numbers)
        narrowed = len(step.terms) if isinstance(step, Product) and operands != FP32 else 0
        for index, (source, dy, dx, _) in enumerate(step.reads):  # its terms come first
            use, planes = usage[source], rounded_up(source.channels, GROUP)
            use.carried = max(use.carried, reader.lag + abs(dy) - use.lag)
            use.reach = max(use.reach, abs(dy))
            top, left, bottom, right = reader.margin
            use.margin = list(map(max, use.margin, (top - dy, left - dx, bottom + dy, right + dx)))
            if index < narrowed:
                use.packed_planes = planes // operands.per_lane
            else:
                use.fp32_planes = planes
    return usage
