"""What a predictor asks of an engine."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from upscale.images.box import Box
from upscale.images.pixels import Pixels
from upscale.networks import Network
from upscale.system.errors import UpscaleError

Advance = Callable[[float], None]


def scaled(advance: Advance, share: float) -> Advance:
    """Progress of a part that is `share` of the whole."""
    return lambda done: advance(done * share)


def ignore(share: float) -> None:
    """For callers that show no progress."""


def tile_side(network: Network) -> int:
    """Large enough that the margins cost a few percent."""
    return max(32 * network.reach, 512)


class UnsupportedError(UpscaleError):
    def __init__(self, engine: str, what: str) -> None:
        super().__init__(f"the {engine} engine cannot run a network with {what}")


class Tile(NamedTuple):
    """One piece of work: fill `out` with the part of the result that lies over `keep`.

    Where `out` has a single channel, it gets the mean of the result's. Integers span their
    type's range and are clipped to it; floats are 0..1 and never clipped.
    """

    inputs: Sequence[Pixels]  # one for each of the network's inputs, margins included
    gains: Mapping[str, NDArray[Any]]
    keep: Box
    out: Pixels


class DeviceError(UpscaleError):
    """A GPU that has failed once mostly goes on failing, so this ends a run."""


class TileTooLargeError(MemoryError):
    """The device ran out of memory. A smaller tile may fit."""


class Engine(Protocol):
    name: str
    bands_ahead: int  # how many it may work on, side by side, while the caller encodes one

    def tile_shape(self, network: Network) -> tuple[int, int]:
        """The height and width of the tiles that suit this engine, without their margins."""

    def run(self, network: Network, tile: Tile, advance: Advance) -> None:
        """Compute `tile`. The shares that are passed to `advance` add up to 1."""
