"""Rewrites a network as matrix products that all run on the input picture's own grid.

A map at scale s is held as s² *phases*, each the size of the input. Enlarging then moves no data,
and a tap at the large size is another phase at a small offset.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upscale.engines.base import UnsupportedError
from upscale.networks.graph import Network, in_order, last_readers
from upscale.networks.operations import Add, Conv, Enlarge, Gate, Multiply, Node, Offset, Weights
from upscale.networks.symmetry import Indices, Orbits, tied_convolutions

Matrix = NDArray[np.float32]
Phase = tuple[int, int]
Phases = dict[Phase, "Step"]

# The kernels compute output channels in multiples of this.
GROUP = 4


class Read(NamedTuple):
    source: Step
    dy: int
    dx: int
    channels: range


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """One phase of one map, and the work that makes it."""

    channels: int

    @property
    def reads(self) -> list[Read]:
        return []


@dataclass(frozen=True, eq=False, repr=False)
class Load(Step):
    """Copies a phase out of one of the caller's arrays."""

    index: int
    phase: Phase


@dataclass(frozen=True, eq=False, repr=False)
class Store(Step):
    """Copies a phase into the caller's result."""

    source: Step
    phase: Phase

    @property
    def reads(self) -> list[Read]:
        return [Read(self.source, 0, 0, range(self.channels))]


@dataclass(frozen=True, eq=False, repr=False)
class Gain(Step):
    """A gate's gain: one value for each channel."""

    name: str


@dataclass(frozen=True, eq=False, repr=False)
class EdgeGain(Step):
    """Turns bilinear blending with a zero border into blending with clamped edges.

    On each axis a phase has at most one neighbour that can lie outside: its side (-1, 0 or 1)
    and the gain that makes up for the missing weight.
    """

    sides: tuple[int, ...]
    gains: tuple[float, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Part(Step):
    """Some channels of another step. It does no work: products read straight through it."""

    whole: Step
    first: int


@dataclass(frozen=True, eq=False, repr=False)
class Product(Step):
    """`leaky_relu((bias + sum of matrix @ read) * times) + plus`."""

    terms: dict[Read, Matrix]
    bias: Matrix
    depthwise: bool = False  # the terms describe one GROUP of channels, and repeat for the others
    times: Step | None = None
    slope: float | None = None
    slopes: Matrix | None = None  # in place of `slope`: one for each channel
    plus: Step | None = None
    orbits: Orbits | None = None  # of the terms' matrices side by side, if those are tied

    @cached_property
    def matrix(self) -> Matrix:
        """The terms' matrices side by side."""
        return np.hstack(list(self.terms.values()))

    @property
    def activates(self) -> bool:
        return self.slope is not None or self.slopes is not None

    @property
    def reads(self) -> list[Read]:
        whole = range(self.channels)
        return [*self.terms, *(Read(s, 0, 0, whole) for s in (self.times, self.plus) if s)]


def lower(network: Network, weights: Weights, copy_features: bool = False) -> list[Step]:
    """The steps in an order that finishes with each map soon after making it.

    With `copy_features`, an input that is not the picture goes through a product, which can
    narrow its numbers.
    """
    maps: dict[Node, Phases] = {
        node: {phase: Load(node.channels, index, phase) for phase in _phases(node.scale)}
        for index, node in enumerate(network.inputs)
    }
    for node in network.inputs:
        if copy_features and node.sources:
            maps[node] = {phase: _copy(load) for phase, load in maps[node].items()}
    tied = tied_convolutions(network, weights)
    for node in network.nodes:
        # Fusing copies a step, so the operand that nothing else reads comes first.
        fusable = network.fusable(node)
        first, *others = (maps[s] for s in sorted(node.sources, key=lambda s: s is not fusable))
        match node:
            case Conv():
                maps[node] = _conv(node, maps, weights, tied.get(node))
            case Enlarge():
                maps[node] = _enlarge(node, first)
            case Add():
                maps[node] = {p: _plus(step, others[0][p]) for p, step in first.items()}
            case Multiply():
                maps[node] = {p: _times(step, others[0][p]) for p, step in first.items()}
            case Gate():
                gain = Gain(node.channels, node.name)
                maps[node] = {
                    p: replace(_times(s, gain), slope=node.slope) for p, s in first.items()
                }
            case Offset():
                bias = np.full(node.channels, node.amount, np.float32)
                maps[node] = {p: replace(_copy(step), bias=bias) for p, step in first.items()}
            case _:
                raise UnsupportedError("fused", type(node).__name__)
    stores: list[Step] = [
        Store(step.channels, _standing_alone(step), phase)
        for phase, step in maps[network.output].items()
    ]
    return in_order(stores, lambda step: [read.source for read in step.reads])


def last_reader_numbers(steps: list[Step]) -> list[int]:
    """For each step, the number of the last that reads it; its own, if none does."""
    number = {step: index for index, step in enumerate(steps)}
    last = last_readers(steps, lambda step: (read.source for read in step.reads))
    return [number[last.get(step, step)] for step in steps]


def assign_slots(sizes: list[int], last_reader: list[int]) -> tuple[list[int], int]:
    """Where each step's result lies in one block of memory, and that block's size.

    A step takes the place of its size that was freed last, since that is still in the cache.
    """
    slots: list[int] = []
    total = 0
    free: dict[int, list[int]] = defaultdict(list)  # by size
    read_last_by: dict[int, list[int]] = defaultdict(list)
    for index, size in enumerate(sizes):
        if free[size]:
            slots.append(free[size].pop())
        else:
            slots.append(total)
            total += size
        read_last_by[last_reader[index]].append(index)
        for done in read_last_by[index]:
            free[sizes[done]].append(slots[done])
    return slots, total


def _phases(scale: int) -> list[Phase]:
    return list(product(range(scale), range(scale)))


def _read(phases: Phases, y: int, x: int, channels: range) -> Read:
    """The map's pixel (y, x), counted at its own scale from the corner of an input pixel."""
    scale = math.isqrt(len(phases))
    step = phases[y % scale, x % scale]
    if isinstance(step, Part):
        channels = range(step.first + channels.start, step.first + channels.stop)
        step = step.whole
    return Read(step, y // scale, x // scale, channels)


def _conv(node: Conv, maps: dict[Node, Phases], weights: Weights, orbits: Orbits | None) -> Phases:
    source = node.sources[0]
    bilinear = isinstance(source, Enlarge) and source.method == "bilinear"
    if isinstance(source, Enlarge) and bilinear and not (node.radius or node.slopes):
        # A 1×1 convolution commutes with the enlargement, so it runs at the small size.
        small = _products(replace(node, slope=None), maps[source.sources[0]], weights, orbits)
        return {p: replace(s, slope=node.slope) for p, s in _bilinear(small, source.factor).items()}
    return _products(node, maps[source], weights, orbits)


def _products(node: Conv, source: Phases, weights: Weights, orbits: Orbits | None) -> Phases:
    blocks = np.split(node.matrix(weights), len(node.taps), axis=1)
    # After a nearest enlargement, taps read the same pixel and phases do the same work: both merge.
    distinct: dict[tuple[Read, ...], Step] = {}
    result = {}
    for y, x in source:
        reads = tuple(_read(source, y + tap.dy, x + tap.dx, tap.channels) for tap in node.taps)
        if reads not in distinct:
            terms: dict[Read, Matrix] = {}
            for read, block in zip(reads, blocks, strict=True):
                terms[read] = terms[read] + block if read in terms else block
            step = Product(node.channels, terms, node.biases(weights), slope=node.slope)
            if node.slopes:
                step = replace(step, slopes=weights[node.slopes])
            elif len(terms) == len(reads):
                step = replace(step, orbits=orbits)
            distinct[reads] = step
        result[y, x] = distinct[reads]
    return result


def _enlarge(node: Enlarge, source: Phases) -> Phases:
    factor = node.factor
    if node.method == "bilinear":
        return dict(_bilinear(source, factor))
    if node.method == "nearest":
        return {(y, x): source[y // factor, x // factor] for y, x in _phases(node.scale)}
    parts = {phase: _sub_pixels(step, factor**2) for phase, step in source.items()}
    return {
        (y, x): parts[y // factor, x // factor][y % factor * factor + x % factor]
        for y, x in _phases(node.scale)
    }


def _sub_pixels(step: Step, count: int) -> list[Step]:
    if not isinstance(step, Product) or step.depthwise or step.times or step.plus:
        raise UnsupportedError("fused", "a pixel shuffle that follows no convolution")
    rows = np.arange(step.channels).reshape(-1, count).T

    def only(kept: Indices) -> Product:
        terms = {read: matrix[kept] for read, matrix in step.terms.items()}
        slopes = None if step.slopes is None else step.slopes[kept]
        return replace(step, channels=len(kept), terms=terms, bias=step.bias[kept], slopes=slopes)

    if not step.orbits and rows.shape[1] >= GROUP:
        return [only(kept) for kept in rows]
    # One step makes them all: a turn takes one sub-pixel to another, and three colours alone
    # would not fill the registers.
    orbits = step.orbits and step.orbits._replace(rows=rows.ravel().argsort()[step.orbits.rows])
    whole, channels = replace(only(rows.ravel()), orbits=orbits), rows.shape[1]
    return [Part(channels, whole, first) for first in range(0, step.channels, channels)]


def _bilinear(source: Phases, factor: int) -> dict[Phase, Product]:
    scale, channels = math.isqrt(len(source)), source[0, 0].channels

    def neighbours(position: int) -> list[tuple[int, float]]:
        before, part = divmod(2 * position + 1 - factor, 2 * factor)
        share = part / (2 * factor)
        return [(before, 1 - share), (before + 1, share)] if part else [(before, 1.0)]

    result = {}
    for phase in _phases(scale * factor):
        axes = [neighbours(position) for position in phase]
        group = range(min(channels, GROUP))
        shares = {_read(source, y, x, group): a * b for (y, a), (x, b) in product(*axes)}
        sides = tuple(sum(at // scale for at, _ in axis) for axis in axes)
        gains = tuple(1 / sum(share for at, share in axis if 0 <= at < scale) for axis in axes)
        edges = EdgeGain(1, sides, gains) if any(sides) else None
        result[phase] = replace(_blend(channels, shares), times=edges)
    return result


def _blend(channels: int, shares: dict[Read, float]) -> Product:
    unit = np.eye(min(channels, GROUP), dtype=np.float32)
    terms = {read: unit * np.float32(share) for read, share in shares.items()}
    return Product(channels, terms, np.zeros(channels, np.float32), depthwise=True)


def _copy(step: Step) -> Product:
    return _blend(step.channels, {_read({(0, 0): step}, 0, 0, range(min(step.channels, GROUP))): 1})


def _plus(step: Step, other: Step) -> Product:
    fused = step if isinstance(step, Product) and not step.plus else _copy(step)
    return replace(fused, plus=_standing_alone(other))


def _standing_alone(step: Step) -> Step:
    """Only a product's terms can read through a `Part`."""
    return _copy(step) if isinstance(step, Part) else step


def _times(step: Step, other: Step) -> Product:
    other = _standing_alone(other)
    if isinstance(step, Product) and not (step.times or step.plus) and not step.activates:
        return replace(step, times=other)
    return replace(_copy(step), times=other)
