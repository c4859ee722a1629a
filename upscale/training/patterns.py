"""Patches that folders of pictures have too few of. Each is drawn at the input's size."""

import numpy as np
from numpy.random import Generator

from upscale.images.pixels import Pixels


def flat_colour(random: Generator) -> Pixels:
    """Most often a grey, and now and then pure black or white."""
    level = random.integers(-20, 276, size=random.choice([1, 1, 3]))
    return np.broadcast_to(level.clip(0, 255).astype(np.uint8), 3).copy()


def harsh_pattern(side: int, random: Generator) -> Pixels:
    """Dither, stripes or pixel art: more contrast than any reduced photograph has."""
    periods = random.choice([1, 2, 2, 2, 3, 4, 6, side, side], 2)
    motif = random.random((*periods, random.choice([1, 3]))) < random.uniform(0.2, 0.8)
    rows, columns = np.ogrid[:side, :side]
    if random.random() < 0.3:  # slanted, as in a chequerboard
        columns = columns + rows
    pattern = motif[rows % periods[0], columns % periods[1]]
    return np.broadcast_to(255 * pattern, (side, side, 3)).astype(np.uint8)


def ruled_pattern(side: int, random: Generator) -> Pixels:
    """Grids, rules and boxes that lie exactly on the pixels, as in tables and windows."""
    paper, ink = flat_colour(random), flat_colour(random)
    if random.random() < 0.5:
        paper, ink = random.permutation(np.array([[0] * 3, [255] * 3], np.uint8))
    picture = np.tile(paper, (side, side, 1))
    if random.random() < 0.5:
        down, across = random.integers(3, 17, size=2)
        picture[random.integers(down) :: down] = ink
        picture[:, random.integers(across) :: across] = ink
    for _ in range(random.integers(1, 7)):
        top, left = random.integers(side, size=2)
        height, width = random.permutation([random.choice([1, 1, 1, 2, 5]), random.integers(side)])
        picture[top : top + height, left : left + width] = ink
    return picture
