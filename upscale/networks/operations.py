"""The few operations that networks are made of. Engines implement these and nothing else."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Weights = dict[str, NDArray[np.float32]]
Enlargement = Literal["pixelshuffle", "nearest", "bilinear"]

STAGES = {2: (2,), 3: (3,), 4: (2, 2), 8: (2, 2, 2)}
MEAN_LEVEL = 0.45  # of natural pictures; networks train better on input centred by it


class Tap(NamedTuple):
    """Channels that a convolution reads at `[y + dy, x + dx]`, zero outside the picture."""

    dy: int
    dx: int
    channels: range


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A feature map of `channels`, at `scale` times the picture's size."""

    sources: tuple[Node, ...]
    channels: int
    scale: int

    def __add__(self, other: Node) -> Node:
        return Add((self, other), self.channels, self.scale)

    def __mul__(self, other: Node) -> Node:
        return Multiply((self, other), self.channels, self.scale)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The names and shapes of this operation's tensors in a checkpoint."""
        return {}

    @property
    def macs(self) -> int:
        """Multiply-adds for each pixel of the input picture."""
        return 0

    @property
    def radius(self) -> int:
        """How far the operation looks, in its source's pixels."""
        return 0

    @property
    def shuffle_factor(self) -> int:
        """Above 1 for a pixel shuffle."""
        return 1


class Image(Node):
    """The input: RGB in 0..1."""


class Add(Node):
    pass


class Multiply(Node):
    pass


@dataclass(frozen=True, eq=False, repr=False)
class Offset(Node):
    amount: float


@dataclass(frozen=True, eq=False, repr=False)
class Conv(Node):
    """A matrix product of the gathered taps, then a leaky ReLU if it has a slope, or slopes."""

    name: str
    taps: tuple[Tap, ...]
    size: int
    bias: bool
    slope: float | None
    slopes: str | None  # the tensor of a PReLU, which has a learned slope for each channel
    init_gain: float  # training multiplies the He initialisation by this

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        weight = (self.channels, self.sources[0].channels, self.size, self.size)
        shapes: dict[str, tuple[int, ...]] = {f"{self.name}.weight": weight}
        if self.bias:
            shapes[f"{self.name}.bias"] = (self.channels,)
        if self.slopes:
            shapes[self.slopes] = (self.channels,)
        return shapes

    @property
    def macs(self) -> int:
        return self.channels * self.sources[0].channels * (self.size * self.scale) ** 2

    @property
    def radius(self) -> int:
        return max(max(abs(tap.dy), abs(tap.dx)) for tap in self.taps)

    def matrix(self, weights: Weights) -> NDArray[np.float32]:
        """The weight as outputs × gathered inputs, in the order of the taps."""
        return weights[f"{self.name}.weight"].transpose(0, 2, 3, 1).reshape(self.channels, -1)

    def biases(self, weights: Weights) -> NDArray[np.float32]:
        return weights[f"{self.name}.bias"] if self.bias else np.zeros(self.channels, np.float32)


@dataclass(frozen=True, eq=False, repr=False)
class Enlarge(Node):
    method: Enlargement
    factor: int

    @property
    def radius(self) -> int:
        return int(self.method == "bilinear")

    @property
    def shuffle_factor(self) -> int:
        return self.factor if self.method == "pixelshuffle" else 1


@dataclass(frozen=True, eq=False, repr=False)
class Gate(Node):
    """`leaky_relu(x * (1 + sigmoid(conv1x1(mean of x over the whole picture))))`."""

    name: str
    slope: float

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            f"{self.name}.weight": (self.channels, self.channels, 1, 1),
            f"{self.name}.bias": (self.channels,),
        }


def image() -> Node:
    return Image((), 3, 1)


def offset(x: Node, amount: float) -> Node:
    return Offset((x,), x.channels, x.scale, amount)


def conv(
    name: str,
    x: Node,
    channels: int,
    *,
    size: int = 1,
    shift: Sequence[tuple[int, int]] = ((0, 0),),
    bias: bool = True,
    slope: float | None = None,
    slopes: str | None = None,
    init_gain: float = 1.0,
) -> Node:
    """A `size`×`size` convolution, or a 1×1 whose equal groups of inputs each take a step."""
    if size == 1:
        group = x.channels // len(shift)
        taps = [Tap(*step, range(i * group, (i + 1) * group)) for i, step in enumerate(shift)]
    else:
        around = range(-(size // 2), size // 2 + 1)
        taps = [Tap(dy, dx, range(x.channels)) for dy in around for dx in around]
    return Conv((x,), channels, x.scale, name, tuple(taps), size, bias, slope, slopes, init_gain)


def enlarge(x: Node, method: Enlargement, factor: int) -> Node:
    if factor == 1:
        return x
    channels = x.channels // factor**2 if method == "pixelshuffle" else x.channels
    return Enlarge((x,), channels, x.scale * factor, method, factor)


def gate(name: str, x: Node, slope: float) -> Node:
    return Gate((x,), x.channels, x.scale, name, slope)
