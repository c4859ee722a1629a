"""The self-ensemble: the mean of a predictor's results for the picture's flips and turns."""

from dataclasses import replace

import numpy as np

from upscale.engines.base import Advance, scaled
from upscale.images import orientation
from upscale.images.box import Box
from upscale.images.pixels import Pixels, peak_of, quantised
from upscale.predictors.base import Fill, Predictor

_LARGEST_SIDE = 2048  # of a tile's result, which is held twice as floats


class Ensemble:
    turns_with_picture = True

    def __init__(self, inner: Predictor) -> None:
        self._inner, self.bands_ahead = inner, inner.bands_ahead
        self._turns = orientation.UP_TO_TURNS if inner.turns_with_picture else orientation.ALL
        self.contract = replace(inner.contract, macs=inner.contract.macs * len(self._turns))

    @property
    def engine(self) -> str:
        return self._inner.engine

    def tile_shape(self) -> tuple[int, int]:
        side = min(*self._inner.tile_shape(), _LARGEST_SIDE // self.contract.scale)
        return side, side

    def start(self, picture: Pixels, advance: Advance, spare_memory: int) -> Fill:
        count = len(self._turns)
        fills = [
            self._inner.start(turn.view(picture), scaled(advance, 1 / count), spare_memory // count)
            for turn in self._turns
        ]

        def fill(box: Box, out: Pixels) -> None:
            total, one = np.zeros(out.shape, np.float32), np.empty(out.shape, np.float32)
            for turn, fill_turned in zip(self._turns, fills, strict=True):
                fill_turned(turn.box_in_view(box, Box.around(picture)), turn.view(one))
                total += one
            total *= peak_of(out.dtype) / count
            out[:] = quantised(total, out.dtype)

        return fill
