"""A run's batches in order. A seed and a step's number fix each one."""

from collections.abc import Iterator
from itertools import count

import numpy as np
from torch import Tensor

from upscale.system.threads import made_ahead
from upscale.training.pairs import Pairs
from upscale.training.pool import Mix
from upscale.training.recipe import Recipe


def batches(
    mix: Mix, pairs: Pairs, recipe: Recipe, first_step: int, ahead: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """A GPU would idle while patches are made, so `ahead` threads can make the next batches."""
    randoms = (np.random.default_rng([recipe.seed, step]) for step in count(first_step))
    orders = ((mix.draw(recipe.batch, random), random) for random in randoms)
    if ahead:
        return made_ahead(lambda order: pairs.batch(*order), orders, ahead)
    return (pairs.batch(*order) for order in orders)
