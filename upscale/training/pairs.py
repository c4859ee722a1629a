"""Batches of small inputs and their large originals, cut from a folder in bounded memory."""

import itertools
import math
import time

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from upscale.scoring.matlab import cubic_taps
from upscale.training.degrade import harsh_pattern, photo_input
from upscale.training.pictures import TILE, Pictures

CONTEXT = 2  # input pixels around a patch that the reduction's kernel reads
_POOL_TILES = 4096  # 453 MB
_TILES_PER_PICTURE = 24
_READING_SHARE = 0.03  # of the time, when the folder is larger than the pool
_HARSH_SHARE = 0.03  # a network that multiplies features overflows on contrast it has never seen
_FLAT_SHARE = 0.03  # photographs have too few flat borders to teach that flat stays flat


class TilePool:
    """Tiles on the training device. A folder that does not fit flows through as training runs."""

    def __init__(
        self,
        pictures: Pictures,
        device: torch.device,
        steps_done: int = 0,
        most_tiles: int = _POOL_TILES,
    ) -> None:
        capacity = min(most_tiles, len(pictures) * _TILES_PER_PICTURE)
        room = torch.empty((capacity, TILE, TILE, 3), dtype=torch.uint8, device=device)
        self._fill(room, pictures, 0)
        if steps_done and not self._whole:  # or each resumed run would see the same few pictures
            pictures.shuffle(steps_done)
            self._fill(room, pictures, steps_done)

    def _fill(self, room: Tensor, pictures: Pictures, seed: int) -> None:
        self._random, self._whole = np.random.default_rng(seed), True
        count, first_round = 0, iter(pictures)
        for picture in first_round:
            tiles = self._tiles_of(picture)
            room[count : count + len(tiles)] = tiles[: len(room) - count]
            count += len(tiles)
            if count > len(room):
                self._whole = False
                break
        self.tiles = room[:count]
        self._coming = itertools.chain(
            first_round, itertools.chain.from_iterable(itertools.repeat(pictures))
        )
        self._next_read = time.monotonic()

    def refresh(self) -> None:
        started = time.monotonic()
        if not self._whole and started >= self._next_read:
            tiles = self._tiles_of(next(self._coming))[: len(self.tiles)]
            places = self._random.choice(len(self.tiles), len(tiles), replace=False)
            self.tiles[places] = tiles.to(self.tiles.device)
            self._next_read = started + (time.monotonic() - started) / _READING_SHARE

    def _tiles_of(self, picture: NDArray[np.uint8]) -> Tensor:
        tops, lefts = (
            np.linspace(0, side - TILE, math.ceil(side / TILE), dtype=int)
            for side in picture.shape[:2]
        )
        corners = self._random.permutation(list(itertools.product(tops, lefts)))
        self._whole &= len(corners) <= _TILES_PER_PICTURE
        tiles = [picture[y : y + TILE, x : x + TILE] for y, x in corners[:_TILES_PER_PICTURE]]
        return torch.from_numpy(np.stack(tiles))


class Pairs:
    """Cuts patches at any offset and only then reduces them, so that pairs seldom repeat."""

    def __init__(
        self, pool: TilePool, scale: int, patch: int, photo: bool, harsh: bool = False
    ) -> None:
        self._pool, self._scale, self._photo, self._harsh = pool, scale, photo, harsh
        self.patch = min(patch, TILE // scale - 2 * CONTEXT)
        self._side = (self.patch + 2 * CONTEXT) * scale
        positions, weights = cubic_taps(self._side, self._side // scale)
        reduction = np.zeros((len(positions), self._side), np.float32)
        np.add.at(reduction, (np.arange(len(positions))[:, None], positions), weights)
        self._reduction = torch.from_numpy(reduction[CONTEXT:-CONTEXT]).to(pool.tiles.device)

    def batch(self, count: int, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Inputs and targets, N×H×W×3 in 0..1."""
        self._pool.refresh()
        truth = self._crops(count, random)
        if self._photo:
            inputs = np.stack(
                [photo_input(crop, self._scale, random) for crop in truth.cpu().numpy()]
            )
            small = torch.from_numpy(inputs[:, CONTEXT:-CONTEXT, CONTEXT:-CONTEXT]).to(truth.device)
        else:
            small = truth.float()
            for _ in range(2):
                small = (self._reduction @ small.flatten(2)).add_(0.5).floor_().clamp_(0, 255)
                small = small.unflatten(2, (-1, 3)).transpose(1, 2)
        inner = slice(CONTEXT * self._scale, -CONTEXT * self._scale)
        small, truth = (small / 255).contiguous(), truth[:, inner, inner] / 255
        for index in np.flatnonzero(random.random(count) < _HARSH_SHARE) if self._harsh else ():
            pattern = harsh_pattern(self.patch, random)
            small[index] = torch.from_numpy(pattern)
            truth[index] = torch.from_numpy(pattern.repeat(self._scale, 0).repeat(self._scale, 1))
        return small, truth

    def _crops(self, count: int, random: np.random.Generator) -> Tensor:
        """Random squares in any of the eight orientations, fetched by one gather."""
        tiles = self._pool.tiles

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
        crops = tiles.view(-1, 3)[down[:, :, None] + across[:, None, :]]
        for index in np.flatnonzero(random.random(count) < _FLAT_SHARE):
            level = np.clip(random.integers(-20, 276, size=random.choice([1, 1, 3])), 0, 255)
            crops[index] = torch.from_numpy(level.astype(np.uint8))
        return crops
