"""Pictures that arrive as bands of rows, from top to bottom."""

from collections.abc import Iterable, Iterator

import numpy as np

from upscale.images.box import Box
from upscale.images.pixels import Pixels


def cropped(bands: Iterable[Pixels], area: Box) -> Iterator[Pixels]:
    top, left, bottom, right = area
    y = 0
    for band in bands:
        if y < bottom and y + len(band) > top:
            yield band[max(top - y, 0) : bottom - y, left:right]
        y += len(band)


def joined(bands: Iterable[Pixels], height: int) -> Pixels:
    """One array, without holding all the bands beside it."""
    source = iter(bands)
    first = next(source)
    if len(first) == height:
        return first
    whole, y = np.empty((height, *first.shape[1:]), first.dtype), len(first)
    whole[:y] = first
    for band in source:
        whole[y : y + len(band)] = band
        y += len(band)
    return whole


def in_step(first: Iterable[Pixels], second: Iterator[Pixels]) -> Iterator[tuple[Pixels, Pixels]]:
    """The same rows of two pictures whose bands differ in height."""
    other: Pixels = np.empty(0)
    for band in first:
        while len(band):
            other = other if len(other) else next(second)
            rows = min(len(band), len(other))
            yield band[:rows], other[:rows]
            band, other = band[rows:], other[rows:]


def in_strips(bands: Iterable[Pixels], rows: int) -> Iterator[Pixels]:
    """The same picture, `rows` at a time."""
    held: list[Pixels] = []
    for band in bands:
        while len(band):
            missing = rows - sum(map(len, held))
            held, band = [*held, band[:missing]], band[missing:]
            if len(held[-1]) == missing:
                yield np.concatenate(held) if len(held) > 1 else held[0]
                held = []
        held = [piece.copy() for piece in held]  # a view would keep its whole band alive
        del band
    if held:
        yield np.concatenate(held)
