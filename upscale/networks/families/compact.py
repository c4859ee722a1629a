"""Real-ESRGAN's compact network, SRVGGNetCompact: a plain stack of 3×3 convolutions."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

from upscale.networks.graph import Architecture, Shapes
from upscale.networks.operations import Enlargement, Node, conv, enlarge


@dataclass(frozen=True)
class Compact(Architecture):
    family: ClassVar[str] = "compact"
    scales: ClassVar[tuple[int, ...]] = tuple(range(1, 17))
    skip: ClassVar[Enlargement] = "nearest"
    channels: int = 64
    layers: int = 18  # all its convolutions

    def describe(self, picture: Node) -> Node:
        x = picture
        for number in range(0, 2 * (self.layers - 1), 2):
            x = conv(f"body.{number}", x, self.channels, size=3, slopes=f"body.{number + 1}.weight")
        x = conv(f"body.{2 * (self.layers - 1)}", x, 3 * self.scale**2, size=3, init_gain=0.02)
        return enlarge(x, "pixelshuffle", self.scale)

    @classmethod
    def recognised(cls, shapes: Shapes, scale: int | None) -> Self | None:
        layers = (len(shapes) + 1) // 3  # each has a weight, a bias and slopes, but for the last
        first, last = shapes.get("body.0.weight"), shapes.get(f"body.{2 * (layers - 1)}.weight")
        if not (first and last) or (own_scale := math.isqrt(last[0] // 3)) not in cls.scales:
            return None
        found = cls(own_scale, first[0], layers)
        return found if found.network.shapes == shapes else None


FAMILY = Compact
