"""For frames: computing only what has changed since the one before, with the same pixels."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from upscale.engines.base import Advance
from upscale.images.box import Box
from upscale.images.pixels import Pixels
from upscale.predictors.base import Fill, Predictor

_CALL_PIXELS = 1500  # setting up one more box takes about as long as computing this many


class Reusing:
    """Wraps a predictor whose margin is exact and which looks no further. It serves one stream."""

    def __init__(self, inner: Predictor) -> None:
        self._inner, self.contract, self.bands_ahead = inner, inner.contract, 0
        self._small: Pixels = np.empty(0)
        self._large: Pixels = np.empty(0)

    @property
    def turns_with_picture(self) -> bool:
        return self._inner.turns_with_picture

    @property
    def engine(self) -> str:
        return self._inner.engine

    def tile_shape(self) -> tuple[int, int]:
        return self._inner.tile_shape()

    def start(self, picture: Pixels, advance: Advance, spare_memory: int) -> Fill:
        everything, scale, margin = Box.around(picture), self.contract.scale, self.contract.margin
        boxes = [everything]
        if (picture.shape, picture.dtype) == (self._small.shape, self._small.dtype):
            boxes = _outdated(_changed(picture, self._small), margin)
        self._small = picture.copy()
        fill_anew = self._inner.start(picture, advance, spare_memory)

        def fill(box: Box, out: Pixels) -> None:
            shape = everything.height * scale, everything.width * scale, out.shape[2]
            if self._large.shape != shape:
                self._large = np.empty(shape, out.dtype)
            parts = [outdated.grown(0, box) for outdated in boxes]
            parts = [part for part in parts if part.height > 0 and part.width > 0]
            for part in parts:
                fill_anew(part, part.of(self._large, scale))
            advance((box.area - sum(part.area for part in parts)) / everything.area)
            out[:] = box.of(self._large, scale)

        return fill


def _changed(picture: Pixels, before: Pixels) -> NDArray[np.bool_]:
    differs = picture != before
    changed: NDArray[np.bool_] = differs[..., 0] | differs[..., 1] | differs[..., 2]
    return changed


def _outdated(changed: NDArray[np.bool_], margin: int) -> list[Box]:
    """Boxes, apart from each other, that hold every pixel within `margin` of a change."""
    everything = Box.around(changed)
    boxes = [box.grown(margin, everything) for box in _clusters(changed, everything, 2 * margin)]
    # Early layers also work on each box's margin, half of it on the mean.
    cost = sum(box.grown(margin // 2, everything).area + _CALL_PIXELS for box in boxes[1:])
    return boxes if not boxes or cost + boxes[0].area < everything.area else [everything]


def _clusters(changed: NDArray[np.bool_], box: Box, gap: int) -> Iterator[Box]:
    """Cut wherever `gap` unchanged rows or columns run right through, and again in each piece."""
    rows = _runs(box.of(changed).any(1), box.top, gap)
    columns = _runs(box.of(changed).any(0), box.left, gap)
    pieces = [Box(top, left, bottom, right) for top, bottom in rows for left, right in columns]
    if len(pieces) == 1:
        yield pieces[0]
        return
    for piece in pieces:
        yield from _clusters(changed, piece, gap)


def _runs(marked: NDArray[np.bool_], start: int, gap: int) -> list[tuple[int, int]]:
    places = np.flatnonzero(marked) + start
    groups = np.split(places, np.flatnonzero(np.diff(places) > gap) + 1)
    return [(int(group[0]), int(group[-1]) + 1) for group in groups if len(group)]
