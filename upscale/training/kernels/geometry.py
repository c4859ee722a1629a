"""The sizes of one convolution on a batch, and the layout of its integer maps."""

from dataclasses import dataclass

from upscale.networks.operations import Tap
from upscale.system.arithmetic import ceil_div, rounded_up

# Each run is the first channels of four vectors that pass into each other with a quarter turn.
Runs = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Geometry:
    """Integer maps have a zero border, and whole vectors.

    With runs, the weights are tied. The maps then hold the four Fourier parts of each run, one
    part after the other, and the weights are a matrix between those parts.
    """

    patches: int
    height: int
    width: int
    inputs: int
    outputs: int
    taps: tuple[Tap, ...]
    slope: float | None
    lanes: int
    input_runs: Runs = ()
    output_runs: Runs = ()

    @property
    def product_taps(self) -> tuple[Tap, ...]:
        """Fourier parts are made after the shift."""
        return (Tap(0, 0, range(self.inputs)),) if self.input_runs else self.taps

    @property
    def radius(self) -> int:
        return max(max(abs(tap.dy), abs(tap.dx)) for tap in self.taps)

    @property
    def shifts(self) -> bool:
        return len(self.taps[0].channels) < self.inputs

    @property
    def gathered(self) -> int:
        return sum(len(tap.channels) for tap in self.taps)

    @property
    def pixels(self) -> int:
        return self.height * self.width

    @property
    def half(self) -> int:
        """The weights' gradient sums over pixels, so it pairs each with one this many rows down."""
        return ceil_div(self.height, 2)

    @property
    def sign_shift(self) -> int:
        """Each vector of outputs has two bytes, with a bit for each that was positive."""
        return self.lanes.bit_length() - 2

    @property
    def sign_bytes(self) -> int:
        return self.padded(self.outputs) >> self.sign_shift

    @property
    def saved_bytes(self) -> int:
        return 2 * self.padded(self.inputs) * self.area(2 * self.half)

    def padded(self, channels: int) -> int:
        return rounded_up(channels, self.lanes)

    def step(self, dy: int, dx: int) -> int:
        return dy * (self.width + self.radius) + dx

    def places(self, rows: int) -> list[int]:
        """Where the pixels of the first `rows` rows lie within the border."""
        edge = self.radius
        return [self.step(y + edge, x + edge) for y in range(rows) for x in range(self.width)]

    def area(self, rows: int) -> int:
        return self.step(rows + 2 * self.radius, self.radius + 1)
