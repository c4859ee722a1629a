"""How a network's weights move when the picture is turned or transposed.

Weights are *tied* if a quarter turn leaves them as they are. A turned picture then gives the turned
result, and each feature exists once for each of the four turns.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upscale.networks.graph import Network
from upscale.networks.operations import Conv, Node, Weights

Indices = NDArray[np.intp]
QUARTER_TURN = np.array([[0, 1], [-1, 0]])  # of a step (dy, dx)
TRANSPOSITION = np.array([[0, 1], [1, 0]])


class Orbits(NamedTuple):
    """A tied matrix's rows and columns, in the fours that pass into each other with each turn."""

    rows: Indices
    columns: Indices


def is_tied(network: Network, weights: Weights) -> bool:
    moved = moved_places(network, QUARTER_TURN).items()
    return all(np.array_equal(weights[name].take(places), weights[name]) for name, places in moved)


def free_orbits(network: Network) -> dict[Conv, Orbits]:
    """For each convolution that has no row or column which a half turn leaves in its place."""
    channels, result = _channel_moves(network, QUARTER_TURN), {}
    for conv in (node for node in network.nodes if isinstance(node, Conv)):
        rows, inputs = channels[conv], channels[conv.sources[0]]
        columns = (_square_move(conv.size, QUARTER_TURN)[:, None] * len(inputs) + inputs).ravel()
        turns = four_turns(rows), four_turns(columns)
        if all((places[0] != places[2]).all() for places in turns):
            result[conv] = Orbits(*(places.T[places.min(0) == places[0]] for places in turns))
    return result


def tied_convolutions(network: Network, weights: Weights) -> dict[Conv, Orbits]:
    def fits(conv: Conv, orbits: Orbits) -> bool:
        blocks = conv.matrix(weights).take(orbits.rows.T, 0).take(orbits.columns.T, 2)
        return np.array_equal(blocks, np.roll(blocks, 1, (0, 2)))

    return {conv: orbits for conv, orbits in free_orbits(network).items() if fits(conv, orbits)}


def four_turns(once: Indices) -> Indices:
    """The places after no turn, one, two and three."""
    twice = once[once]
    return np.stack([np.arange(len(once)), once, twice, once[twice]])


def moved_places(network: Network, move: Indices) -> dict[str, Indices]:
    """Taken from these flat places, the weights do the same work on a picture that has moved."""
    channels, result = _channel_moves(network, move), {}
    for node in network.nodes:
        for name, shape in node.shapes.items():
            places = np.arange(np.prod(shape)).reshape(shape)[channels[node]]
            if len(shape) > 1:
                taps = places[:, channels[node.sources[0]]].reshape(*shape[:2], -1)
                places = taps[:, :, _square_move(shape[2], move)].reshape(shape)
            result[name] = places
    return result


def _channel_moves(network: Network, move: Indices) -> dict[Node, Indices]:
    """Where each map's channels go. A shift's groups must follow their steps; the rest is free."""
    shifts = (n for n in network.nodes if isinstance(n, Conv) and n.size == 1 and n.radius)
    shift = next(shifts, None)
    steps = [tap[:2] for tap in shift.taps] if shift else [(0, 1), (1, 0), (0, -1), (-1, 0)]
    groups = _landings(np.array(steps), move)

    def usual(count: int) -> Indices:
        if count % len(groups):  # the colours
            return np.arange(count)
        return np.arange(count).reshape(len(groups), -1)[groups].ravel()

    moves = {network.output: usual(network.output.channels)}
    for node in reversed(network.nodes):
        for source in node.sources:
            if node.shuffle_factor > 1:
                square = _square_move(node.shuffle_factor, move)
                moves[source] = (moves[node][:, None] * len(square) + square).ravel()
            else:
                moves[source] = usual(source.channels)
    return moves


def _square_move(side: int, move: Indices) -> Indices:
    return _landings(2 * np.indices((side, side)).reshape(2, -1).T - (side - 1), move)


def _landings(points: Indices, move: Indices) -> Indices:
    """Which of the points each one lands on."""
    landings: Indices = ((points @ move.T)[:, None] == points).all(2).argmax(1)
    return landings
