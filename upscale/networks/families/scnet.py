"""SCNet (Wu, Jiang, Jiang and Liu, arXiv 2307.16140): 1×1 convolutions and a spatial shift."""

import math
import re
from dataclasses import dataclass
from typing import ClassVar, Self

from upscale.networks.graph import Architecture, Shapes
from upscale.networks.operations import STAGES, Enlargement, Node, conv, enlarge
from upscale.system.errors import UsageError

_EIGHT = ((-1, 0), (1, 0), (0, -1), (0, 1), (1, 1), (1, -1), (-1, 1), (-1, -1))
_DILATED = tuple((2 * dy, 2 * dx) for dy, dx in _EIGHT)
SHIFTS = {
    "shift4-cross": _EIGHT[:4],
    "shift4-diag": _EIGHT[4:],
    "shift8": _EIGHT,
    "shift8-dilated": _DILATED,
    "shift16": _EIGHT + _DILATED,
}
# "direct" is not the paper's: it is a cheap stand-in under which the blocks train faster.
HEADS = ("pixelshuffle", "bilinear", "nearest", "direct")


@dataclass(frozen=True)
class SCNet(Architecture):
    family: ClassVar[str] = "scnet"
    channels: int = 64
    blocks: int = 16
    head: str = "pixelshuffle"
    shift: str = "shift8"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.head not in HEADS:
            raise UsageError(f"SCNet has no head '{self.head}'; use {', '.join(HEADS)}")
        if self.shift not in SHIFTS:
            raise UsageError(f"SCNet has no shift '{self.shift}'; use {', '.join(SHIFTS)}")
        groups = len(SHIFTS[self.shift])
        if self.channels < 1 or self.channels % groups:
            raise UsageError(f"{self.shift} needs a multiple of {groups} channels")
        if not 1 <= self.blocks <= 1024:
            raise UsageError(f"SCNet has 1 to 1024 blocks, not {self.blocks}")

    def describe(self, picture: Node) -> Node:
        width, shift = self.channels, SHIFTS[self.shift]
        x = conv("conv_first", picture, width, slope=0.1)
        for i in range(self.blocks):
            y = conv(f"body.{i}.conv1", x, width, slope=0.0)
            x = x + conv(f"body.{i}.conv2", y, width, shift=shift, init_gain=0.2 / self.blocks**0.5)
        if self.head == "direct":
            x = conv("direct.0", x, width, slope=0.02)
            x = conv("direct.1", x, 3 * self.scale**2, shift=shift, init_gain=0.02)
            return enlarge(x, "pixelshuffle", self.scale)
        for stage, factor in enumerate(STAGES[self.scale], 1):
            name = f"upconv{stage}.up_layer"
            if self.head == "pixelshuffle":
                x = conv(f"{name}.0", x, width, slope=0.02)
                x = conv(f"{name}.3", x, width * factor**2, shift=shift, slope=0.1)
                x = enlarge(x, "pixelshuffle", factor)
            else:
                method: Enlargement = "bilinear" if self.head == "bilinear" else "nearest"
                x = conv(f"{name}.1", enlarge(x, method, factor), width, slope=0.02)
                x = conv(f"{name}.4", x, width, shift=shift, slope=0.1)
        return conv("conv_last", conv("conv_hr", x, width, slope=0.1), 3, init_gain=0.02)

    @classmethod
    def recognised(cls, shapes: Shapes, scale: int | None) -> Self | None:
        """In the layout of its authors' files."""

        def count(pattern: str) -> int:
            return sum(bool(re.fullmatch(pattern, name)) for name in shapes)

        blocks = count(r"body\.\d+\.conv1\.weight")
        shuffles, bilinears = (count(rf"upconv\d\.up_layer\.{i}\.weight") for i in (3, 4))
        if not (blocks and (shuffles or bilinears) and shapes.get("conv_first.weight")):
            return None
        channels = shapes["conv_first.weight"][0]
        if shuffles + bilinears > 1:
            scale = 2 ** (shuffles + bilinears)
        elif shuffles:
            scale = math.isqrt((shapes.get("upconv1.up_layer.3.weight") or [0])[0] // channels)
        elif scale not in (2, 3):
            raise UsageError("x2 and x3 files with the bilinear head look alike; give -s 2 or -s 3")
        return cls(scale, channels, blocks, "pixelshuffle" if shuffles else "bilinear")


FAMILY = SCNet
PRESETS = {
    "scnet-t": SCNet(4, channels=64, blocks=16),
    "scnet-b": SCNet(4, channels=64, blocks=64),
    "scnet-l": SCNet(4, channels=128, blocks=32),
}
