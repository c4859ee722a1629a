"""Cuts a picture into tiles, and joins their results into bands of rows."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import DTypeLike

from upscale.engines.base import Advance, ignore, scaled
from upscale.images.box import Box
from upscale.images.pixels import Pixels, peak_of, quantised
from upscale.predictors.base import Fill, Predictor
from upscale.system.arithmetic import ceil_div
from upscale.system.threads import made_ahead

_BAND_BYTES = 128_000_000
LOWEST_BAND = 16  # input rows
PLENTY = 2**62  # bytes


def tiled(
    predictor: Predictor,
    picture: Pixels,
    dtype: DTypeLike,
    advance: Advance = ignore,
    spare_memory: int = PLENTY,
) -> Iterator[Pixels]:
    """Yield a grey or RGB picture's result from top to bottom.

    The shares that are passed to `advance` add up to 1.
    """
    contract, everything, channels = predictor.contract, Box.around(picture), picture.shape[2]
    picture = np.broadcast_to(picture, (*picture.shape[:2], 3))
    tall, wide = predictor.tile_shape()
    if not contract.exact:
        yield from _overlapping(predictor, picture, channels, dtype, advance, spare_memory)
        return
    # A band is being made, and the one before it encoded. Both are counted as the predictor's are.
    band_bytes = min(_BAND_BYTES, spare_memory // (2 * (2 + predictor.bands_ahead)))
    row_bytes = everything.width * contract.scale**2 * channels * np.dtype(dtype).itemsize
    tall = min(tall, max(band_bytes // row_bytes, LOWEST_BAND))
    if ahead := predictor.bands_ahead:  # a single band would leave nothing to overlap
        tall = min(tall, max(ceil_div(everything.height, ahead + 1), 8 * contract.margin))
    fill = predictor.start(picture, advance, spare_memory // 2)

    def band(area: Box) -> Pixels:
        pixels = _room(area, contract.scale, channels, dtype)
        for box in area.tiles(area.height, wide):
            fill(box, box.within(area).of(pixels, contract.scale))
        return pixels

    areas = everything.tiles(tall, everything.width)
    yield from made_ahead(band, areas, ahead) if ahead and areas[1:] else map(band, areas)


def _overlapping(
    predictor: Predictor,
    picture: Pixels,
    channels: int,
    dtype: DTypeLike,
    advance: Advance,
    spare_memory: int,
) -> Iterator[Pixels]:
    """Each tile reaches into those below it and to its right, and fades out there."""
    scale, everything = predictor.contract.scale, Box.around(picture)
    tall, wide = predictor.tile_shape()
    overlap = min(predictor.contract.margin, tall // 2, wide // 2)  # no cut tile is smaller

    def reaching(box: Box) -> Box:
        return box.grown(overlap, everything)._replace(top=box.top, left=box.left)

    rows = [area.tiles(area.height, wide) for area in everything.tiles(tall, everything.width)]
    covered = sum(reaching(box).area for row in rows for box in row)
    fill = predictor.start(picture, scaled(advance, everything.area / covered), spare_memory)

    def band(row: list[Box]) -> Pixels:
        columns = (_filled(fill, reaching(box), scale, channels).swapaxes(0, 1) for box in row)
        return np.concatenate(list(_faded(columns, overlap * scale))).swapaxes(0, 1)

    for floats in _faded(map(band, rows), overlap * scale):
        yield quantised(floats * peak_of(dtype), dtype)


def _faded(pieces: Iterable[Pixels], overlap: int) -> Iterator[Pixels]:
    """From pieces of which each shares its last `overlap` rows with the next, to plain ones."""
    ramp = ((np.arange(overlap, dtype=np.float32) + 0.5) / max(overlap, 1))[:, None, None]
    coming = iter(pieces)
    piece = next(coming)
    for following in coming:
        own, shared = np.split(piece, [len(piece) - overlap])
        following[:overlap] = shared + ramp * (following[:overlap] - shared)
        yield own
        piece = following
    yield piece


def _filled(fill: Fill, box: Box, scale: int, channels: int) -> Pixels:
    pixels = _room(box, scale, channels, np.float32)
    fill(box, pixels)
    return pixels


def _room(box: Box, scale: int, channels: int, dtype: DTypeLike) -> Pixels:
    return np.empty((box.height * scale, box.width * scale, channels), dtype)
