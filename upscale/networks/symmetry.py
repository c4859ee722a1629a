"""How a network's weights move when the picture is turned or transposed.

Weights are *tied* if a quarter turn leaves them as they are. A turned picture then gives the turned
result, and each feature exists once for each of the four turns.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upscale.networks.graph import Network
from upscale.networks.operations import Conv, Node, Weights

Indices = NDArray[np.intp]
Move = tuple[tuple[int, int], tuple[int, int]]  # a matrix that acts on a step (dy, dx)
_Order = tuple[int, ...]
QUARTER_TURN: Move = (0, 1), (-1, 0)
TRANSPOSITION: Move = (0, 1), (1, 0)
_STILL: Move = (1, 0), (0, 1)


class Orbits(NamedTuple):
    """A tied matrix's rows and columns, in the fours that pass into each other with each turn."""

    rows: Indices
    columns: Indices


def is_tied(network: Network, weights: Weights) -> bool:
    return len(_tied_names(network, weights)) == len(network.shapes)


def tied_convolutions(network: Network, weights: Weights) -> dict[Conv, Orbits]:
    tied = _tied_names(network, weights)
    return {c: orbits for c, orbits in free_orbits(network).items() if f"{c.name}.weight" in tied}


def free_orbits(network: Network) -> dict[Conv, Orbits]:
    """For each convolution that has no row or column which a half turn leaves in its place."""
    channels = _channel_moves(network, QUARTER_TURN)
    found = {c: _orbits(channels[c], channels[c.sources[0]], c.size) for c in network.convs}
    return {conv: orbits for conv, orbits in found.items() if orbits}


def four_turns(once: Indices) -> Indices:
    """The places after no turn, one, two and three."""
    twice = once[once]
    return np.stack([np.arange(len(once)), once, twice, once[twice]])


def moved_places(network: Network, move: Move) -> dict[str, Indices]:
    """Taken from these flat places, the weights do the same work on a picture that has moved."""
    return _all_places(network, _channel_moves(network, move), move)


def regrouped_places(network: Network, groups: Indices) -> dict[str, Indices]:
    """Taken from these flat places, the weights suit a shift with its steps in this order."""
    return _all_places(network, _orders(network, groups, _STILL), _STILL)


def shift_of(network: Network) -> Conv | None:
    return next((conv for conv in network.convs if conv.size == 1 and conv.radius), None)


def groups_by_turn(shift: Conv) -> Indices:
    """One step of each orbit, then the same steps after a turn, and so on."""
    turns = four_turns(_landings(np.array([tap[:2] for tap in shift.taps]), QUARTER_TURN))
    return turns[:, turns.min(0) == turns[0]].ravel()


def _all_places(network: Network, channels: dict[Node, _Order], move: Move) -> dict[str, Indices]:
    return {
        name: _places(shape, channels[node], channels[node.sources[0]], move)
        for node in network.nodes
        for name, shape in node.shapes.items()
    }


def _tied_names(network: Network, weights: Weights) -> set[str]:
    moved = moved_places(network, QUARTER_TURN).items()
    return {name for name, at in moved if np.array_equal(weights[name].take(at), weights[name])}


@cache  # as is the next: most layers are alike, and the engine asks at every start
def _orbits(rows: _Order, inputs: _Order, size: int) -> Orbits | None:
    columns = (_square_move(size, QUARTER_TURN)[:, None] * len(inputs) + inputs).ravel()
    turns = four_turns(np.array(rows)), four_turns(columns)
    if any((places[0] == places[2]).any() for places in turns):
        return None
    return Orbits(*(places.T[places.min(0) == places[0]] for places in turns))


@cache
def _places(shape: tuple[int, ...], rows: _Order, inputs: _Order, move: Move) -> Indices:
    places = np.arange(np.prod(shape)).reshape(shape).take(rows, 0)
    if len(shape) == 1:
        return places
    taps = places.take(inputs, 1).reshape(*shape[:2], -1)
    return taps.take(_square_move(shape[2], move), 2).reshape(shape)


def _channel_moves(network: Network, move: Move) -> dict[Node, _Order]:
    """Where each map's channels go. A shift's groups must follow their steps; the rest is free."""
    shift = shift_of(network)
    steps = [tap[:2] for tap in shift.taps] if shift else [(0, 1), (1, 0), (0, -1), (-1, 0)]
    return _orders(network, _landings(np.array(steps), move), move)


def _orders(network: Network, groups: Indices, move: Move) -> dict[Node, _Order]:
    """Each map's channels, with its equal parts in the order of `groups`."""

    @cache
    def usual(count: int) -> _Order:
        if count % len(groups):  # the colours
            return tuple(range(count))
        return tuple(np.arange(count).reshape(len(groups), -1)[groups].ravel().tolist())

    moves = {network.output: usual(network.output.channels)}
    for node in reversed(network.nodes):
        for source in node.sources:
            if node.shuffle_factor > 1:
                square = _square_move(node.shuffle_factor, move).tolist()
                moves[source] = tuple(c * len(square) + at for c in moves[node] for at in square)
            else:
                moves[source] = usual(source.channels)
    return moves


def _square_move(side: int, move: Move) -> Indices:
    return _landings(2 * np.indices((side, side)).reshape(2, -1).T - (side - 1), move)


def _landings(points: Indices, move: Move) -> Indices:
    """Which of the points each one lands on."""
    landings: Indices = ((points @ np.transpose(move))[:, None] == points).all(2).argmax(1)
    return landings
