"""Held-out pictures, by which every choice of checkpoint is made."""

from collections.abc import Mapping
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from upscale.engines.torch_engine import true_fp32
from upscale.engines.torch_module import evaluate
from upscale.networks import Network
from upscale.scoring.matlab import imresize
from upscale.scoring.metrics import luma, psnr
from upscale.training.degrade import photo_input
from upscale.training.pictures import TILE, Pictures

_PERFECT = 60.0  # dB; one flat picture must not make the mean infinite


class Validation:
    """The middle tile of each picture, with a fixed input."""

    def __init__(self, pictures: Pictures, scale: int, photo: bool) -> None:
        random = np.random.default_rng(0)
        self._scale = scale
        self._pairs = []
        for picture in pictures:
            top, left = ((side - TILE) // 2 for side in picture.shape[:2])
            truth, side = picture[top : top + TILE, left : left + TILE], TILE // scale
            small = photo_input(truth, scale, random) if photo else imresize(truth, side, side)
            self._pairs.append((torch.tensor(small)[None] / 255, luma(truth, scale)))

    @torch.no_grad()
    @true_fp32()
    def psnr(self, network: Network, weights: Mapping[str, Tensor], device: torch.device) -> float:
        scores = []
        for small, truth in self._pairs:
            large = (
                evaluate(network, weights, small.to(device))[0]
                .mul(255)
                .round()
                .clamp(0, 255)
                .byte()
                .cpu()
                .numpy()
            )
            scores.append(min(psnr(luma(large, self._scale), truth), _PERFECT))
        return fmean(scores)
