"""What tiling asks of an engine."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from upscale.images.pixels import Pixels
from upscale.networks import Network

Advance = Callable[[float], None]


def scaled(advance: Advance, share: float) -> Advance:
    """Progress of a part that is `share` of the whole."""
    return lambda done: advance(done * share)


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

    def of(self, pixels: Any, scale: int = 1) -> Any:
        return pixels[
            self.top * scale : self.bottom * scale, self.left * scale : self.right * scale
        ]

    def within(self, outer: "Box") -> "Box":
        """The same box, measured from the corner of `outer`."""
        top, left = self.top - outer.top, self.left - outer.left
        return Box(top, left, top + self.height, left + self.width)


class Tile(NamedTuple):
    """One piece of work: fill `out` with the part of the result that lies over `keep`.

    Where `out` has a single channel, it gets the mean of the result's. Integers span their
    type's range and are clipped to it; floats are 0..1 and never clipped.
    """

    inputs: Sequence[Pixels]  # one for each of the network's inputs, margins included
    gains: Mapping[str, NDArray[Any]]
    keep: Box
    out: Pixels


class TileTooLargeError(MemoryError):
    """The device ran out of memory. A smaller tile may fit."""


class Engine(Protocol):
    bands_ahead: int  # how many it may work on, side by side, while the caller encodes one

    def tile_shape(self, network: Network) -> tuple[int, int]:
        """The height and width of the tiles that suit this engine, without their margins."""

    def run(self, network: Network, tile: Tile, advance: Advance) -> None:
        """Compute `tile`. The shares that are passed to `advance` add up to 1."""
