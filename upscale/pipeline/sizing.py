"""How large a result is, and which of a model's scales reach that size most cheaply."""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from upscale.images.pixels import Size
from upscale.predictors.models import Model
from upscale.system.arithmetic import ceil_div
from upscale.system.errors import UsageError

LARGEST_SCALE = 1024


@dataclass(frozen=True)
class Goal:
    """A factor, or a width, a height, or a box to fit in. No picture is ever made smaller."""

    scale: float | None = None
    width: int | None = None
    height: int | None = None

    def __post_init__(self) -> None:
        if self.scale is not None and (self.width, self.height) != (None, None):
            raise UsageError("give either a scale or a width and height, not both")
        if self.scale is not None and not 1 <= self.scale <= LARGEST_SCALE:
            raise UsageError(f"the scale must be from 1 to {LARGEST_SCALE}, not {self.scale:g}")
        if any(side is not None and not 1 <= side < 2**31 for side in (self.width, self.height)):
            raise UsageError("the width and height must be positive, and under 2³¹")

    def size_for(self, size: Size) -> Size:
        fits = [
            most / side for most, side in zip((self.width, self.height), size, strict=True) if most
        ]
        factor = max(self.scale or min(fits), 1)
        return math.floor(size[0] * factor + 0.5), math.floor(size[1] * factor + 0.5)

    def passes(self, size: Size, model: Model) -> bool:
        """Whether a picture stays as it is. A factor of 1 asks a network to clean it."""
        return self.size_for(size) == size and not (self.scale and model.variants)

    @property
    def label(self) -> str:
        """For file names."""
        if self.width and self.height:
            return f"{self.width}x{self.height}"
        if self.width:
            return f"w{self.width}"
        return f"h{self.height}" if self.height else f"x{self.scale:g}"


class Chain(NamedTuple):
    macs: int  # for each input pixel
    scales: tuple[int, ...]


def chain_to(goal: Goal, model: Model, size: Size) -> Chain:
    return Chain(0, ()) if goal.passes(size, model) else chain_for(model, size, goal.size_for(size))


def chain_for(model: Model, size: Size, new_size: Size) -> Chain:
    """The cheapest run of the model's own scales that reaches `new_size` or passes it."""
    costs = {scale: variant.contract.macs for scale, variant in model.variants.items()}
    cleaning = costs.pop(1, None)
    if cleaning is not None and (size == new_size or not costs):
        return Chain(cleaning, (1,))  # interpolation does the rest

    @cache
    def cheapest(factor: int) -> Chain:
        if factor == 1 or not costs:
            return Chain(0, ())
        rests = {scale: cheapest(ceil_div(factor, scale)) for scale in costs}
        return min(
            Chain(costs[s] + s**2 * rest.macs, (s, *rest.scales)) for s, rest in rests.items()
        )

    factors = (ceil_div(new, old) for old, new in zip(size, new_size, strict=True))
    return cheapest(max(*factors, 2))  # at the same size too, a network runs
