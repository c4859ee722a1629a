"""SCFFN (Efficient Image Super-Resolution via Self-Calibrated Feature Fuse)."""

from dataclasses import dataclass
from typing import ClassVar

from upscale.networks.graph import Architecture
from upscale.networks.operations import MEAN_LEVEL, STAGES, Node, conv, enlarge, gate, offset
from upscale.system.errors import UsageError

_SLOPE = 0.2  # the paper names no activation


@dataclass(frozen=True)
class SCFFN(Architecture):
    family: ClassVar[str] = "scffn"
    head: str = "nearest"  # or "direct", the cheap stand-in for training the blocks

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.head not in ("nearest", "direct"):
            raise UsageError(f"SCFFN has no head '{self.head}'; use nearest or direct")

    def describe(self, picture: Node) -> Node:
        first = conv("first", offset(picture, -MEAN_LEVEL), 40, size=3, init_gain=0.7)
        x = conv("second", first, 40, size=3, init_gain=0.7)
        for i in range(12):
            x = x + _block(f"blocks.{i}", x)
        x = conv("after_blocks", x, 40, size=3, init_gain=0.5) + first
        if self.head == "direct":
            x = conv("direct", x, 3 * self.scale**2, size=3, init_gain=0.02)
            return enlarge(x, "pixelshuffle", self.scale)
        for i, factor in enumerate(STAGES[self.scale]):
            x = conv(f"stages.{i}.before", enlarge(x, "nearest", factor), 24, size=3)
            x = gate(f"stages.{i}.gate", x, _SLOPE)
            x = conv(f"stages.{i}.after", x, 24, size=3, slope=_SLOPE, init_gain=0.67)
        return conv("last", x, 3, size=3, init_gain=0.02)


def _block(name: str, x: Node) -> Node:
    def branch(side: str) -> Node:
        narrow = conv(f"{name}.{side}.narrow", x, 20, bias=False, slope=_SLOPE)
        return conv(f"{name}.{side}.spread", narrow, 20, size=3, bias=False, init_gain=0.7)

    # The paper's two parallel 20 → 20 convolutions and their concatenation are one 20 → 40.
    y = conv(f"{name}.widen", branch("a") * branch("b"), 40, size=3, bias=False, slope=_SLOPE)
    return conv(f"{name}.fuse", y, 40, bias=False, init_gain=0.1)


FAMILY = SCFFN
PRESETS = {"scffn": SCFFN(4)}
