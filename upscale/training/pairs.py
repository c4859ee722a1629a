"""Batches of small inputs and their large originals."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from upscale.images.pixels import Pixels
from upscale.scoring.matlab import cubic_taps
from upscale.scoring.metrics import LUMA
from upscale.training.degrade import is_drawn, photo_input
from upscale.training.patterns import flat_colour, harsh_pattern, ruled_pattern
from upscale.training.pictures import TILE
from upscale.training.screens import screen_pair

CONTEXT = 2  # input pixels around a patch that the reduction's kernel reads
_PIXEL = np.dtype("V3")  # numpy turns whole pixels far sooner than their bytes
_HARSH_SHARE = 0.03
_FLAT_SHARE = 0.02  # photographs have too few flat borders to teach that flat stays flat
_GREY_SHARE = 0.07  # so that grey stays grey
_RULED_SHARE = 0.02  # a reduced picture has no one-pixel lines, and those then get ghosts
_SCREEN_SHARE = 0.25  # of the drawn patches in a clean run; more costs a small network PSNR


class Pairs:
    """Cuts patches at any offset and only then reduces them, so that pairs seldom repeat."""

    def __init__(
        self, scale: int, patch: int, photo: bool, harsh: bool = False, threads: int = 1
    ) -> None:
        self._map = ThreadPoolExecutor(threads).map if threads > 1 else map
        self._scale, self._photo = scale, photo
        self._patterns = [(ruled_pattern, _RULED_SHARE if photo else _RULED_SHARE / 2)]
        if harsh:
            self._patterns.append((harsh_pattern, _HARSH_SHARE))
        self.patch = min(patch, TILE // scale - 2 * CONTEXT)
        self._side = (self.patch + 2 * CONTEXT) * scale
        positions, weights = cubic_taps(self._side, self._side // scale)
        reduction = np.zeros((len(positions), self._side), np.float32)
        np.add.at(reduction, (np.arange(len(positions))[:, None], positions), weights)
        self._reduction = torch.from_numpy(reduction[CONTEXT:-CONTEXT])

    def batch(self, tiles: Sequence[Pixels], random: Generator) -> tuple[Tensor, Tensor]:
        """An input and a target from each tile, N×H×W×3 in bytes."""
        truth = self._truths(tiles, random)
        small = self._spoiled(truth, random) if self._photo else self._reduced(truth)
        if not self._photo:
            self._put_on_screens(small, truth, random)
        inner = slice(CONTEXT * self._scale, -CONTEXT * self._scale)
        truth = truth[:, inner, inner]
        for draw, share in self._patterns:
            for index in _some_of(len(tiles), share, random):
                small[index] = draw(self.patch, random)
                truth[index] = small[index].repeat(self._scale, 0).repeat(self._scale, 1)
        return torch.from_numpy(small).contiguous(), torch.from_numpy(truth).contiguous()

    def _truths(self, tiles: Sequence[Pixels], random: Generator) -> Pixels:
        truth = self._crops(tiles, random)
        for index in _some_of(len(tiles), _GREY_SHARE, random):
            truth[index] = (truth[index] @ np.array(LUMA, np.float32)).round()[..., None]
        for index in _some_of(len(tiles), _FLAT_SHARE, random):
            truth[index] = flat_colour(random)
        return truth

    def _spoiled(self, truth: Pixels, random: Generator) -> Pixels:
        # Each patch has its own generator, so that the threads' order cannot matter.
        patches = truth, [self._scale] * len(truth), random.spawn(len(truth))
        inputs = np.stack(list(self._map(photo_input, *patches)))
        return inputs[:, CONTEXT:-CONTEXT, CONTEXT:-CONTEXT]

    def _put_on_screens(self, small: Pixels, truth: Pixels, random: Generator) -> None:
        """Replace some of the pairs that are drawings."""
        for index in _some_of(len(truth), _SCREEN_SHARE, random):
            if is_drawn(truth[index]):
                screen, truth[index] = screen_pair(truth[index], self._scale, random)
                small[index] = screen[CONTEXT:-CONTEXT, CONTEXT:-CONTEXT]

    def _reduced(self, truth: Pixels) -> Pixels:
        """As MATLAB does: one side after the other, rounded each time."""
        small = torch.from_numpy(truth).float()
        for _ in range(2):
            small = (self._reduction @ small.flatten(2)).add_(0.5).floor_().clamp_(0, 255)
            small = small.unflatten(2, (-1, 3)).transpose(1, 2)
        return small.byte().numpy()

    def _crops(self, tiles: Sequence[Pixels], random: Generator) -> Pixels:
        """Random squares in any of the eight orientations."""
        crops = np.empty((len(tiles), self._side, self._side, 3), np.uint8)
        corners = random.integers(TILE - self._side + 1, size=(len(tiles), 2))
        signs = random.choice([-1, 1], (len(tiles), 3))
        for crop, tile, (top, left), (down, across, upright) in zip(
            crops, tiles, corners, signs, strict=True
        ):
            square = tile.view(_PIXEL)[top:, left:][: self._side, : self._side][::down, ::across]
            crop.view(_PIXEL)[:] = square if upright > 0 else square.swapaxes(0, 1)
        return crops


def _some_of(count: int, share: float, random: Generator) -> NDArray[np.intp]:
    return np.flatnonzero(random.random(count) < share)
