"""What the pipeline asks of a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from upscale.engines.base import Advance
from upscale.engines.choice import Compute
from upscale.images.box import Box
from upscale.images.pixels import Pixels, Size
from upscale.weights.models import Stored

# Fills an array with the result over a box of the picture. An array of one channel gets the mean of
# the result's. Integers span their type's range and are clipped to it; floats are never clipped.
Fill = Callable[[Box, Pixels], None]


@dataclass(frozen=True)
class Contract:
    scale: int
    margin: int  # input pixels around a tile that its result depends on
    exact: bool  # whether that is all. If not, tiles overlap and fade into each other.
    macs: int  # the cost of an input pixel, in multiply-adds
    memory: Callable[[Size], int]  # the fewest bytes in which a picture of this size can be done
    multiple: int = 1  # that a tile's sides are padded to
    local: bool = True  # false if it looks at the whole picture first


class Predictor(Protocol):
    contract: Contract
    bands_ahead: int  # how many it may work on, side by side, while the caller encodes one

    @property
    def engine(self) -> str:
        """What runs it, for the result line."""

    @property
    def turns_with_picture(self) -> bool:
        """Whether a turned picture gives exactly the turned result."""

    def tile_shape(self) -> tuple[int, int]:
        """The height and width of the tiles that suit it, without their margins."""

    def start(self, picture: Pixels, advance: Advance, spare_memory: int) -> Fill:
        """Take an H×W×3 picture. Once all of it is filled, the shares of `advance` add up to 1."""


@dataclass(frozen=True)
class Variant:
    """A model at one of its own scales: enough to plan by. Nothing is prepared until it is used."""

    contract: Contract
    predictor: Callable[[Compute, float | None], Predictor]  # also of the detail setting
    facts: Mapping[str, object] = field(default_factory=dict)  # for `upscale info`
    parameters: int | None = None
    stored: Stored | None = None  # if it is a network of our own graph

    @property
    def has_detail(self) -> bool:
        return bool(self.stored and self.stored.sharp)
