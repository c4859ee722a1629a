"""What tiling asks of an engine."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from upscale.networks import Network

# H×W×C. Integers span their type's range and are clipped to it; float32 is 0..1, never clipped.
Pixels = NDArray[Any]
Advance = Callable[[float], None]


class Box(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def width(self) -> int:
        return self.right - self.left

    def of(self, pixels: Pixels, scale: int = 1) -> Pixels:
        return pixels[self.top * scale : self.bottom * scale, self.left * scale : self.right * scale]

    def within(self, outer: "Box") -> "Box":
        """The same box, measured from the corner of `outer`."""
        top, left = self.top - outer.top, self.left - outer.left
        return Box(top, left, top + self.height, left + self.width)


class Tile(NamedTuple):
    """One piece of work: fill `out` with the part of the result that lies over `keep`."""

    inputs: Sequence[Pixels]  # one for each of the network's inputs, margins included
    gains: Mapping[str, NDArray[Any]]
    keep: Box
    out: Pixels


class TileTooLargeError(MemoryError):
    """The device ran out of memory. A smaller tile may fit."""


class Engine(Protocol):
    def tile_shape(self, network: Network) -> tuple[int, int]:
        """The height and width of the tiles that suit this engine, without their margins."""

    def run(self, network: Network, tile: Tile, advance: Advance) -> None:
        """Compute `tile`. The shares that are passed to `advance` add up to 1."""
