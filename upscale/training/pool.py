"""The tiles that patches are cut from, in bounded memory."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from upscale.training.pictures import TILE, Pictures

MOST_TILES = 6144  # 679 MB
_TILES_PER_PICTURE = 24
_PIXELS_READ_PER_BATCH = 150_000  # a few per cent of a step's time on a CPU


class TilePool:
    """One folder's tiles. A folder that does not fit flows through as training runs."""

    def __init__(
        self, pictures: Pictures, steps_done: int = 0, most_tiles: int = MOST_TILES
    ) -> None:
        capacity = min(most_tiles, len(pictures) * _TILES_PER_PICTURE)
        room = np.empty((capacity, TILE, TILE, 3), np.uint8)
        self._fill(room, pictures, 0)
        if steps_done and not self._whole:  # or each resumed run would see the same few pictures
            pictures.shuffle(steps_done)
            self._fill(room, pictures, steps_done)

    def _fill(self, room: NDArray[np.uint8], pictures: Pictures, seed: int) -> None:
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
        self._unpaid_pixels = 0

    def refresh(self) -> None:
        """Called for each batch. It goes by batches and not by the clock, so that runs repeat."""
        self._unpaid_pixels = max(self._unpaid_pixels - _PIXELS_READ_PER_BATCH, 0)
        if not self._whole and not self._unpaid_pixels:
            picture = next(self._coming)
            tiles = self._tiles_of(picture)[: len(self.tiles)]
            places = self._random.choice(len(self.tiles), len(tiles), replace=False)
            self.tiles[places] = tiles
            self._unpaid_pixels = picture.shape[0] * picture.shape[1]

    def _tiles_of(self, picture: NDArray[np.uint8]) -> NDArray[np.uint8]:
        tops, lefts = (
            np.linspace(0, side - TILE, math.ceil(side / TILE), dtype=int)
            for side in picture.shape[:2]
        )
        corners = self._random.permutation(list(itertools.product(tops, lefts)))
        self._whole &= len(corners) <= _TILES_PER_PICTURE
        tiles = [picture[y : y + TILE, x : x + TILE] for y, x in corners[:_TILES_PER_PICTURE]]
        return np.stack(tiles)


class Mix:
    """A pool for each folder, and how often a patch comes from it."""

    def __init__(
        self, folders: Sequence[Pictures], weights: Sequence[float], steps_done: int = 0
    ) -> None:
        """Without `weights`, each folder counts by its number of pictures."""
        weights = weights or [max(len(pictures), 1) for pictures in folders]
        self._shares = np.array(weights) / sum(weights)
        self._pools = [
            TilePool(pictures, steps_done, math.ceil(share * MOST_TILES))
            for pictures, share in zip(folders, self._shares, strict=True)
        ]

    def draw(self, count: int, random: np.random.Generator) -> list[NDArray[np.uint8]]:
        """A batch's tiles. They are copies, so the pools can go on changing."""
        tiles: list[NDArray[np.uint8]] = []
        for pool, number in zip(self._pools, random.multinomial(count, self._shares), strict=True):
            pool.refresh()
            tiles.extend(pool.tiles[random.integers(len(pool.tiles), size=number)])
        return tiles
