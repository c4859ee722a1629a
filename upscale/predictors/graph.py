"""A network of our own graph, on one of our engines. Its tiles are exact."""

from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upscale.engines.base import Advance, Engine, Tile, TileTooLargeError, scaled, tile_side
from upscale.engines.choice import Compute, make_engine
from upscale.images.box import Box
from upscale.images.pixels import Pixels, Size
from upscale.networks import Network, record_of
from upscale.networks.gate_mean import GateMean
from upscale.networks.operations import Node, Weights
from upscale.networks.symmetry import is_tied
from upscale.predictors.base import Contract, Fill, Variant
from upscale.weights.checkpoint import SUFFIXES, OtherNetworkError
from upscale.weights.models import Stored, stored_in

_MOST_FEATURE_BYTES = 1_950_000_000
_FEWEST_FEATURE_ROWS = 64
_SMALLEST_TILE = 16
_ROWS_ALIVE = 6  # of each map in the fused engine, as measured


def open_file(path: Path, scale: float | None) -> Variant | None:
    try:
        return variant_of(stored_in(path, scale)) if path.suffix.lower() in SUFFIXES else None
    except OtherNetworkError:
        return None


def variant_of(stored: Stored) -> Variant:
    network = stored.architecture.network

    def predictor(compute: Compute, detail: float | None) -> GraphPredictor:
        weights = stored.load(detail).weights
        return GraphPredictor(network, weights, make_engine(weights, compute), compute.tile)

    facts = record_of(stored.architecture)
    return Variant(contract_of(network), predictor, facts, network.parameters, stored)


def contract_of(network: Network) -> Contract:
    memory = partial(_working_bytes, network)
    return Contract(
        network.scale, network.reach, True, network.macs, memory, local=not network.gates
    )


class _Pass(NamedTuple):
    """One sweep over the picture: the part of the network that it runs."""

    part: Network
    kept: bool  # whether its result is held for the next, which otherwise computes it again


class GraphPredictor:
    """A gate needs a mean over the whole picture, so each gate costs one pass before the last."""

    def __init__(
        self, network: Network, weights: Weights, engine: Engine, tile: int | None = None
    ) -> None:
        self.contract, self.bands_ahead = contract_of(network), engine.bands_ahead
        self._network, self._weights, self._engine, self._tile = network, weights, engine, tile
        self._part = cache(Network)  # an engine prepares each part once, and knows it by identity

    @property
    def engine(self) -> str:
        return self._engine.name

    @cached_property
    def turns_with_picture(self) -> bool:
        return is_tied(self._network, self._weights)

    def tile_shape(self) -> tuple[int, int]:
        return self._tile_shape(self._network)

    def start(self, picture: Pixels, advance: Advance, spare_memory: int) -> Fill:
        everything = Box.around(picture)
        means = [GateMean(gate, *picture.shape[:2]) for gate in self._network.gates]
        room = min(spare_memory, _MOST_FEATURE_BYTES)
        passes = self._passes([mean.features for mean in means], everything, room)
        work = sum(part.macs for part, _ in passes) * everything.area
        gains: dict[str, NDArray[np.float32]] = {}
        held = picture

        def compute(part: Network, box: Box, out: Pixels) -> None:
            inputs = [held if node.sources else picture for node in part.inputs]
            share = part.macs * box.area / work
            self._compute(part, Tile(inputs, gains, box, out), scaled(advance, share))

        for mean, (part, kept) in zip(means, passes, strict=False):
            whole = _features(part, everything) if kept else None
            tall, wide = self._tile_shape(part)
            if not kept:  # then one tile's features must fit beside what is held
                row_bytes = _feature_bytes(part.output, Box(0, 0, 1, min(wide, everything.width)))
                tall = min(
                    tall, max((spare_memory - held.nbytes) // row_bytes, _FEWEST_FEATURE_ROWS)
                )
            for box in everything.tiles(tall, wide):
                features = _features(part, box) if whole is None else box.of(whole, part.scale)
                compute(part, box, features)
                mean.add(features, box.top * part.scale, box.left * part.scale)
                del features  # before the next tile's are made
            gains[mean.gate.name] = mean.gain(self._weights)
            held = held if whole is None else whole
        return partial(compute, passes[-1].part)

    def _passes(self, features: list[Node], picture: Box, room: int) -> list[_Pass]:
        passes, given, held_bytes = [], None, 0
        for node in [*features, self._network.output]:
            size = _feature_bytes(node, picture)
            kept = held_bytes + size <= room
            passes.append(_Pass(self._part(node, given), kept))
            if kept:
                given, held_bytes = node, size
        return passes

    def _tile_shape(self, part: Network) -> tuple[int, int]:
        return (self._tile, self._tile) if self._tile else self._engine.tile_shape(part)

    def _compute(self, part: Network, tile: Tile, advance: Advance) -> None:
        """Run `tile`, whose inputs are still whole, in halves if the device has no room for it."""
        box, first = tile.keep, part.inputs[0]
        height, width = (side // first.scale for side in tile.inputs[0].shape[:2])
        # The margin stops at the picture's edge, and only there does zero padding reach the box.
        outer = box.grown(part.reach, Box(0, 0, height, width))
        cut = [outer.of(a, node.scale) for node, a in zip(part.inputs, tile.inputs, strict=True)]
        try:
            return self._engine.run(
                part, tile._replace(inputs=cut, keep=box.within(outer)), advance
            )
        except TileTooLargeError:
            if max(box.height, box.width) <= _SMALLEST_TILE:
                raise
        # Out here, where the failed attempt's memory has been freed.
        side = (max(box.height, box.width) + 1) // 2
        for piece in box.tiles(side, side):
            out = piece.within(box).of(tile.out, part.scale)
            share = scaled(advance, piece.area / box.area)
            self._compute(part, tile._replace(keep=piece, out=out), share)


def _features(part: Network, box: Box) -> Pixels:
    shape = box.height * part.scale, box.width * part.scale, part.output.channels
    return np.empty(shape, np.float32)


def _feature_bytes(node: Node, box: Box) -> int:
    return box.area * node.scale**2 * node.channels * 4


def _working_bytes(network: Network, size: Size) -> int:
    """A few rows of each map, and of a gate's features. More is used only if it is spare."""
    row = Box(0, 0, 1, min(size[0], tile_side(network) + 2 * network.reach))
    maps = _ROWS_ALIVE * sum(_feature_bytes(conv, row) for conv in network.convs)
    gated = (_feature_bytes(GateMean(gate, 1, 1).features, row) for gate in network.gates)
    return maps + _FEWEST_FEATURE_ROWS * max(gated, default=0)
