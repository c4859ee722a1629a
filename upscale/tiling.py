"""Cuts a picture into tiles whose results join exactly, for every engine."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike, NDArray

from upscale.engines.base import Advance, Box, Engine, Pixels, Tile, TileTooLargeError
from upscale.networks import Network
from upscale.networks.gate_mean import GateMean
from upscale.networks.operations import Node, Weights

# Features are kept between a gated network's passes while they fit in this, and else recomputed.
FEATURE_BYTES = 2_000_000_000
_BAND_VALUES = 256_000_000  # of a band of the result, however wide the picture is
_SMALLEST_RETRY = 16


class Tiler:
    """A gate needs a mean over the whole picture, so each gate costs one pass before the last."""

    def __init__(self, network: Network, weights: Weights, engine: Engine, tile: int | None) -> None:
        self.network, self._weights, self._engine, self._tile = network, weights, engine, tile
        self._parts: dict[tuple[Node, Node | None], Network] = {}

    def bands(self, picture: Pixels, dtype: DTypeLike, advance: Advance = lambda share: None) -> Iterator[Pixels]:
        """Yield the result from top to bottom. The shares passed to `advance` add up to 1."""
        height, width = picture.shape[:2]
        means = [GateMean(gate, height, width) for gate in self.network.gates]
        passes = self._passes([mean.features for mean in means], height * width)
        work = sum(part.macs for part, _ in passes) * height * width
        gains: dict[str, NDArray[np.float32]] = {}
        kept = picture

        def compute(part: Network, box: Box, out: Pixels) -> None:
            share = part.macs * box.height * box.width / work
            inputs = [kept if node.sources else picture for node in part.inputs]
            self._compute(part, inputs, gains, box, out, lambda done: advance(done * share))

        for mean, (part, keep) in zip(means, passes, strict=False):
            whole = _blank(part, height, width, np.float32) if keep else None
            for row in self._grid(part, height, width):
                for box in row:
                    out = _blank(part, box.height, box.width, np.float32) if whole is None else box.of(whole, part.scale)
                    compute(part, box, out)
                    mean.add(out, box.top * part.scale, box.left * part.scale)
            gains[mean.gate.name] = mean.gain(self._weights)
            kept = kept if whole is None else whole
        part, _ = passes[-1]
        for row in self._grid(part, height, width):
            band = _blank(part, row[0].height, width, dtype)
            for box in row:
                compute(part, box, box.within(row[0]).of(band, part.scale))
            yield band

    def _passes(self, features: list[Node], pixels: int) -> list[tuple[Network, bool]]:
        """The part of the network that each pass runs, and whether its result is kept."""
        passes, given, held = [], None, 0
        for node in [*features, self.network.output]:
            size = pixels * node.scale**2 * node.channels * 4
            keep = held + size <= FEATURE_BYTES
            if (node, given) not in self._parts:
                self._parts[node, given] = Network(node, given)
            passes.append((self._parts[node, given], keep))
            if keep:
                given, held = node, size
        return passes

    def _grid(self, part: Network, height: int, width: int) -> list[list[Box]]:
        tall, wide = (self._tile, self._tile) if self._tile else self._engine.tile_shape(part)
        tall = min(tall, max(_BAND_VALUES // (3 * width * part.scale**2), 64))
        columns = _cuts(width, wide)
        return [[Box(top, left, bottom, right) for left, right in columns] for top, bottom in _cuts(height, tall)]

    def _compute(
        self, part: Network, inputs: list[Pixels], gains: dict[str, NDArray[np.float32]], box: Box, out: Pixels, advance: Advance
    ) -> None:
        # Slicing stops at the picture's edge, and only there does zero padding reach the kept box.
        reach = part.reach
        outer = Box(max(box.top - reach, 0), max(box.left - reach, 0), box.bottom + reach, box.right + reach)
        cut = [outer.of(array, node.scale) for node, array in zip(part.inputs, inputs, strict=True)]
        try:
            return self._engine.run(part, Tile(cut, gains, box.within(outer), out), advance)
        except TileTooLargeError:
            if max(box.height, box.width) <= _SMALLEST_RETRY:
                raise
        # Out here, where the failed attempt's memory has been freed.
        if box.height > box.width:
            middle = box.top + box.height // 2
            halves = box._replace(bottom=middle), box._replace(top=middle)
        else:
            middle = box.left + box.width // 2
            halves = box._replace(right=middle), box._replace(left=middle)
        for half in halves:
            piece = half.within(box).of(out, part.scale)
            self._compute(part, inputs, gains, half, piece, lambda done: advance(done / 2))


def _cuts(size: int, most: int) -> list[tuple[int, int]]:
    """Nearly equal pieces, so that no sliver is left at the end."""
    count = -(-size // most)
    return list(pairwise(size * i // count for i in range(count + 1)))


def _blank(part: Network, height: int, width: int, dtype: DTypeLike) -> Pixels:
    return np.empty((height * part.scale, width * part.scale, part.output.channels), dtype)
