"""Batches of small inputs and their large originals."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from upscale.scoring.matlab import cubic_taps
from upscale.scoring.metrics import LUMA
from upscale.training.degrade import is_drawn, photo_input
from upscale.training.patterns import flat_colour, harsh_pattern, ruled_pattern
from upscale.training.pictures import TILE
from upscale.training.pool import Mix
from upscale.training.screens import screen_pair

CONTEXT = 2  # input pixels around a patch that the reduction's kernel reads
_HARSH_SHARE = 0.03
_FLAT_SHARE = 0.02  # photographs have too few flat borders to teach that flat stays flat
_GREY_SHARE = 0.07  # so that grey stays grey
_RULED_SHARE = 0.02  # a reduced picture has no one-pixel lines, and those then get ghosts
_SCREEN_SHARE = 0.25  # of the drawn patches in a clean run; more costs a small network PSNR


class Pairs:
    """Cuts patches at any offset and only then reduces them, so that pairs seldom repeat."""

    def __init__(
        self, mix: Mix, scale: int, patch: int, photo: bool, harsh: bool = False, threads: int = 1
    ) -> None:
        self._map = ThreadPoolExecutor(threads).map if threads > 1 else map
        self._mix, self._scale, self._photo = mix, scale, photo
        self._patterns = [(ruled_pattern, _RULED_SHARE if photo else _RULED_SHARE / 2)]
        if harsh:
            self._patterns.append((harsh_pattern, _HARSH_SHARE))
        self.patch = min(patch, TILE // scale - 2 * CONTEXT)
        self._side = (self.patch + 2 * CONTEXT) * scale
        positions, weights = cubic_taps(self._side, self._side // scale)
        reduction = np.zeros((len(positions), self._side), np.float32)
        np.add.at(reduction, (np.arange(len(positions))[:, None], positions), weights)
        self._reduction = torch.from_numpy(reduction[CONTEXT:-CONTEXT]).to(mix.device)

    def batch(self, count: int, random: Generator) -> tuple[Tensor, Tensor]:
        """Inputs and targets, N×H×W×3 in 0..1."""
        truth = self._truths(count, random)
        small = self._spoiled(truth, random) if self._photo else self._reduced(truth)
        if not self._photo:
            self._put_on_screens(small, truth, random)
        inner = slice(CONTEXT * self._scale, -CONTEXT * self._scale)
        small, truth = (small / 255).contiguous(), truth[:, inner, inner] / 255
        for draw, share in self._patterns:
            for index in _some_of(count, share, random):
                pattern = draw(self.patch, random) / np.float32(255)
                small[index] = torch.from_numpy(pattern)
                enlarged = pattern.repeat(self._scale, 0).repeat(self._scale, 1)
                truth[index] = torch.from_numpy(enlarged)
        return small, truth

    def _truths(self, count: int, random: Generator) -> Tensor:
        counts = random.multinomial(count, self._mix.shares)
        for pool in self._mix.pools:
            pool.refresh()
        drawn = zip(self._mix.pools, counts, strict=True)
        truth = torch.cat([self._crops(pool.tiles, number, random) for pool, number in drawn])
        for index in _some_of(count, _GREY_SHARE, random):
            colours = truth[index].float()
            truth[index] = (colours @ colours.new_tensor(LUMA)).round().byte()[..., None]
        for index in _some_of(count, _FLAT_SHARE, random):
            truth[index] = torch.from_numpy(flat_colour(random))
        return truth

    def _spoiled(self, truth: Tensor, random: Generator) -> Tensor:
        # Each patch has its own generator, so that the threads' order cannot matter.
        patches = truth.cpu().numpy(), [self._scale] * len(truth), random.spawn(len(truth))
        inputs = np.stack(list(self._map(photo_input, *patches)))
        return torch.from_numpy(inputs[:, CONTEXT:-CONTEXT, CONTEXT:-CONTEXT]).to(truth.device)

    def _put_on_screens(self, small: Tensor, truth: Tensor, random: Generator) -> None:
        """Replace some of the pairs that are drawings."""
        chosen = _some_of(len(truth), _SCREEN_SHARE, random)
        for index, patch in zip(chosen, truth[chosen].cpu().numpy(), strict=True):
            if is_drawn(patch):
                screen, original = screen_pair(patch, self._scale, random)
                small[index] = torch.from_numpy(screen[CONTEXT:-CONTEXT, CONTEXT:-CONTEXT])
                truth[index] = torch.from_numpy(original)

    def _reduced(self, truth: Tensor) -> Tensor:
        """As MATLAB does: one side after the other, rounded each time."""
        small = truth.float()
        for _ in range(2):
            small = (self._reduction @ small.flatten(2)).add_(0.5).floor_().clamp_(0, 255)
            small = small.unflatten(2, (-1, 3)).transpose(1, 2)
        return small

    def _crops(self, tiles: Tensor, count: int, random: Generator) -> Tensor:
        """Random squares in any of the eight orientations, fetched by one gather."""

        def line() -> NDArray[np.int64]:
            places = random.integers(TILE - self._side + 1, size=(count, 1)) + np.arange(self._side)
            return np.where(random.random((count, 1)) < 0.5, places, places[:, ::-1])

        turned = random.random((count, 1)) < 0.5
        rows = (
            line() * np.where(turned, 1, TILE)
            + random.integers(len(tiles), size=(count, 1)) * TILE**2
        )
        columns = line() * np.where(turned, TILE, 1)
        down, across = (torch.from_numpy(part).to(tiles.device) for part in (rows, columns))
        return tiles.view(-1, 3)[down[:, :, None] + across[:, None, :]]


def _some_of(count: int, share: float, random: Generator) -> NDArray[np.intp]:
    return np.flatnonzero(random.random(count) < share)
