"""How each product is to be computed: in which format, by which transform, and with what finish."""

from typing import NamedTuple

import numpy as np

from upscale.engines.cpu.finish import Finish
from upscale.engines.cpu.numbers import FIXED, FP32, NumberFormat
from upscale.engines.cpu.transforms import Fourier, Transform, Winograd
from upscale.engines.lowering import GROUP, Product, Step
from upscale.networks.symmetry import Indices


class Method(NamedTuple):
    operands: NumberFormat
    transform: Transform | None
    finish: Finish

    @property
    def reads(self) -> NumberFormat:
        """The format in which it takes its terms' rows."""
        return self.operands.for_adding if self.transform else self.operands


def method_for(step: Product, numbers: NumberFormat, out: bool, out_packed: bool) -> Method:
    """Its readers want its result in fp32 if `out`, and in `numbers` if `out_packed`."""
    narrow = not step.depthwise and all(_holds_features(read.source) for read in step.terms)
    operands = numbers if narrow else FP32
    finish = Finish(
        times=step.times is not None,
        slope=step.slope,
        prelu=step.slopes is not None,
        plus=step.plus is not None,
        out=out,
        out_packed=numbers if out_packed else None,
        from_integers=operands == FIXED,
        in_integers=operands == FIXED and not out and _finishes_in_integers(step),
    )
    return Method(operands, _transform_for(step, operands, finish), finish)


def in_lanes(orbits: Indices) -> Indices:
    """In an order that puts neighbouring channels side by side."""
    return orbits[orbits[:, 0].argsort()]


def _holds_features(step: Step) -> bool:
    """The picture itself, and the skip that blends it, stay exact: 16 bits could band them."""
    return isinstance(step, Product) and step.channels > 3


def _finishes_in_integers(step: Product) -> bool:
    if step.times or step.slopes is not None:
        return False
    if step.plus:
        return step.slope is None and _holds_features(step.plus)
    return 0 <= (step.slope or 0) < 0.99


def _transform_for(step: Product, operands: NumberFormat, finish: Finish) -> Transform | None:
    paired_inputs = operands.for_adding.per_lane > 1
    ends = [end for read in step.terms for end in (read.channels.start, read.channels.stop)]
    if step.depthwise or (paired_inputs and any(end % 2 for end in ends)):
        return None
    if step.orbits:
        rows_fit = finish.together == 1 or _share_lanes(step.orbits.rows)
        if rows_fit and (not paired_inputs or _share_lanes(step.orbits.columns)):
            return Fourier()
    first, steps = next(iter(step.terms)), (-1, 0, 1)
    is_3x3 = list(step.terms) == [first._replace(dy=dy, dx=dx) for dy in steps for dx in steps]
    return Winograd() if is_3x3 and step.channels > GROUP else None


def _share_lanes(orbits: Indices) -> bool:
    """Whether each two orbits are the low and the high halves of the same four planes."""
    low, high = in_lanes(orbits)[::2], in_lanes(orbits)[1::2]
    return np.array_equal(low + 1, high) and not (low % 2).any()
