"""Held-out pictures, by which every choice of checkpoint is made."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from upscale.scoring.matlab import benchmark_pair
from upscale.scoring.metrics import luma, psnr
from upscale.training.degrade import photo_input
from upscale.training.pairs import TILE, Reader

MOST_PICTURES = 64
_PERFECT = 60.0  # dB; one flat picture must not make the mean infinite


class Validation:
    """The middle tile of each picture, with a fixed input."""

    def __init__(self, pictures: Sequence[Path], read: Reader, scale: int, photo: bool) -> None:
        random = np.random.default_rng(0)
        self._scale = scale
        self._pairs = []
        for path in pictures[:MOST_PICTURES]:
            picture = read(path)
            picture = np.pad(picture, [*((0, max(TILE - s, 0)) for s in picture.shape[:2]), (0, 0)], "symmetric")
            top, left = ((side - TILE) // 2 for side in picture.shape[:2])
            small, truth = benchmark_pair(picture[top : top + TILE, left : left + TILE], scale)
            small = photo_input(truth, scale, random) if photo else small
            self._pairs.append((torch.tensor(small)[None] / 255, luma(truth, scale)))

    @torch.no_grad()
    def psnr(self, upscale: Callable[[Tensor], Tensor], device: torch.device) -> float:
        scores = []
        for small, truth in self._pairs:
            large = upscale(small.to(device))[0].mul(255).round().clamp(0, 255).byte().cpu().numpy()
            scores.append(min(psnr(luma(large, self._scale), truth), _PERFECT))
        return fmean(scores)
