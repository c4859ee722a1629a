"""Cuts a picture into tiles whose results join exactly, for every engine."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike, NDArray

from upscale.engines.base import Advance, Box, Engine, Tile, TileTooLargeError, scaled
from upscale.images import orientation
from upscale.images.pixels import Pixels, peak_of, quantised
from upscale.networks import Network
from upscale.networks.gate_mean import GateMean
from upscale.networks.operations import Node, Weights
from upscale.networks.symmetry import is_tied

# Features are kept between a gated network's passes while they fit in this, and else recomputed.
FEATURE_BYTES = 1_950_000_000
_BAND_BYTES = 128_000_000
_SMALLEST_TILE = 16

Fill = Callable[[Box, Pixels], None]


class Tiler:
    """A gate needs a mean over the whole picture, so each gate costs one pass before the last."""

    def __init__(
        self,
        network: Network,
        weights: Weights,
        engine: Engine,
        tile: int | None = None,
        feature_bytes: int = FEATURE_BYTES,
    ) -> None:
        self.network, self._weights, self._engine = network, weights, engine
        self._tile, self._feature_bytes = tile, feature_bytes
        self._part = cache(Network)  # an engine prepares each part once, and knows it by identity

    def bands(
        self,
        picture: Pixels,
        dtype: DTypeLike,
        advance: Advance = lambda share: None,
        ensemble: bool = False,
    ) -> Iterator[Pixels]:
        """Yield a grey or RGB picture's result from top to bottom.

        The shares that are passed to `advance` add up to 1.
        """
        height, width, channels = picture.shape
        scale = self.network.scale
        picture = np.broadcast_to(picture, (height, width, 3))
        fill = (
            self._ensemble(picture, advance)
            if ensemble
            else self._start(picture, advance, self._feature_bytes)
        )
        value_bytes = 8 if ensemble else np.dtype(dtype).itemsize
        fitting = _BAND_BYTES // (width * scale**2 * channels * value_bytes)
        tall = min(self._tile_shape(self.network)[0], max(fitting, _SMALLEST_TILE))
        if ahead := self._engine.bands_ahead:  # a single band would leave nothing to overlap
            tall = min(tall, max(math.ceil(height / (ahead + 1)), 8 * self.network.reach))

        def band(rows: tuple[int, int]) -> Pixels:
            area = Box(rows[0], 0, rows[1], width)
            pixels = np.empty((area.height * scale, width * scale, channels), dtype)
            fill(area, pixels)
            return pixels

        cuts = _cuts(0, height, tall)
        yield from _made_ahead(band, cuts, ahead) if ahead and cuts[1:] else map(band, cuts)

    def _start(self, picture: Pixels, advance: Advance, feature_bytes: int) -> Fill:
        """Find the gates' gains. The function that comes back computes any part of the result."""
        height, width = picture.shape[:2]
        means = [GateMean(gate, height, width) for gate in self.network.gates]
        passes = self._passes([mean.features for mean in means], height * width, feature_bytes)
        work = sum(part.macs for part, _ in passes) * height * width
        gains: dict[str, NDArray[np.float32]] = {}
        kept = picture

        def compute(part: Network, box: Box, out: Pixels) -> None:
            share = part.macs * box.height * box.width / work
            inputs = [kept if node.sources else picture for node in part.inputs]
            self._compute(part, Tile(inputs, gains, box, out), scaled(advance, share))

        def fill(area: Box, out: Pixels) -> None:
            part, _ = passes[-1]
            for box in self._tiles(part, area):
                compute(part, box, box.within(area).of(out, part.scale))

        everything = Box(0, 0, height, width)
        for mean, (part, keep) in zip(means, passes, strict=False):
            whole = _features(part, everything) if keep else None
            for box in self._tiles(part, everything):
                features = _features(part, box) if whole is None else box.of(whole, part.scale)
                compute(part, box, features)
                mean.add(features, box.top * part.scale, box.left * part.scale)
                del features  # before the next tile's are made
            gains[mean.gate.name] = mean.gain(self._weights)
            kept = kept if whole is None else whole
        return fill

    @cached_property
    def _is_tied(self) -> bool:
        return is_tied(self.network, self._weights)

    def _ensemble(self, picture: Pixels, advance: Advance) -> Fill:
        turns = orientation.UP_TO_TURNS if self._is_tied else orientation.ALL
        fills = [
            self._start(
                turn.view(picture),
                scaled(advance, 1 / len(turns)),
                self._feature_bytes // len(turns),
            )
            for turn in turns
        ]

        def fill(area: Box, out: Pixels) -> None:
            total, one = np.zeros(out.shape, np.float32), np.empty(out.shape, np.float32)
            for turn, fill_turned in zip(turns, fills, strict=True):
                fill_turned(_turned(area, turn, *picture.shape[:2]), turn.view(one))
                total += one
            total *= peak_of(out.dtype) / len(turns)
            out[:] = quantised(total, out.dtype)

        return fill

    def _passes(
        self, features: list[Node], pixels: int, feature_bytes: int
    ) -> list[tuple[Network, bool]]:
        """The part of the network that each pass runs, and whether its result is kept."""
        passes, given, held = [], None, 0
        for node in [*features, self.network.output]:
            size = pixels * node.scale**2 * node.channels * 4
            keep = held + size <= feature_bytes
            passes.append((self._part(node, given), keep))
            if keep:
                given, held = node, size
        return passes

    def _tile_shape(self, part: Network) -> tuple[int, int]:
        return (self._tile, self._tile) if self._tile else self._engine.tile_shape(part)

    def _tiles(self, part: Network, area: Box) -> list[Box]:
        tall, wide = self._tile_shape(part)
        rows, columns = _cuts(area.top, area.bottom, tall), _cuts(area.left, area.right, wide)
        return [Box(top, left, bottom, right) for top, bottom in rows for left, right in columns]

    def _compute(self, part: Network, tile: Tile, advance: Advance) -> None:
        """Run `tile`, whose inputs are still whole, in halves if the device has no room for it."""
        # Slicing stops at the picture's edge, and only there does zero padding reach the kept box.
        box, reach = tile.keep, part.reach
        outer = Box(
            max(box.top - reach, 0), max(box.left - reach, 0), box.bottom + reach, box.right + reach
        )
        cut = [
            outer.of(array, node.scale)
            for node, array in zip(part.inputs, tile.inputs, strict=True)
        ]
        try:
            return self._engine.run(
                part, tile._replace(inputs=cut, keep=box.within(outer)), advance
            )
        except TileTooLargeError:
            if max(box.height, box.width) <= _SMALLEST_TILE:
                raise
        # Out here, where the failed attempt's memory has been freed.
        if box.height > box.width:
            middle = box.top + box.height // 2
            halves = box._replace(bottom=middle), box._replace(top=middle)
        else:
            middle = box.left + box.width // 2
            halves = box._replace(right=middle), box._replace(left=middle)
        for half in halves:
            out = half.within(box).of(tile.out, part.scale)
            self._compute(part, tile._replace(keep=half, out=out), scaled(advance, 0.5))


def _made_ahead(
    make: Callable[[tuple[int, int]], Pixels], cuts: list[tuple[int, int]], count: int
) -> Iterator[Pixels]:
    """Make and fetch the next bands while the caller encodes this one."""
    with ThreadPoolExecutor(count) as pool:
        coming = deque(pool.submit(make, rows) for rows in cuts[:count])
        for rows in cuts[count:]:
            ready = coming.popleft().result()
            coming.append(pool.submit(make, rows))
            yield ready
        while coming:
            yield coming.popleft().result()


def _cuts(start: int, stop: int, most: int) -> list[tuple[int, int]]:
    """Nearly equal pieces, so that no sliver is left at the end."""
    count = -((start - stop) // most)
    return list(pairwise(start + (stop - start) * i // count for i in range(count + 1)))


def _features(part: Network, box: Box) -> Pixels:
    return np.empty(
        (box.height * part.scale, box.width * part.scale, part.output.channels), np.float32
    )


def _turned(box: Box, turn: orientation.Orientation, height: int, width: int) -> Box:
    top, bottom = (
        (height - box.bottom, height - box.top) if turn.upside_down else (box.top, box.bottom)
    )
    left, right = (width - box.right, width - box.left) if turn.mirrored else (box.left, box.right)
    return Box(left, top, right, bottom) if turn.transposed else Box(top, left, bottom, right)
