"""What a run aims at: its loss, its score on held-out pictures, and when it has gone wrong."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

from upscale.networks import Network
from upscale.networks.operations import enlarge, image
from upscale.system.arithmetic import ceil_div
from upscale.system.errors import UsageError
from upscale.training.features import CELL, FeatureLoss, weave
from upscale.training.losses import Loss, absolute_loss, root_squared_loss
from upscale.training.pictures import Pictures
from upscale.training.recipe import Progress, Recipe
from upscale.training.validation import Validation

_SQUARED_FINISH = 0.25  # the last share of a clean run, which minimises what PSNR measures
_SPOILED_LOSS = partial(absolute_loss, luma_share=0.4)  # more leaves JPEG's colour blotches
_WEAVE_WEIGHT = 8.0  # beside the feature loss
_COLLAPSE = 3.0  # dB below bilinear, which an untrained network already matches
_MOST_LOSS = 0.25  # what an error of a pixel's whole range gives
_FLAT = 35.0  # dB; bilinear scores more only on flat pictures, where it is no yardstick


class Objective:
    def __init__(
        self, recipe: Recipe, scale: int, held_out: Pictures, device: torch.device
    ) -> None:
        self._recipe, self._device = recipe, device
        self._scale, self._most_loss = scale, _MOST_LOSS + recipe.features
        self.worst_loss = 4 * self._most_loss  # what a step counts as if it overflows
        if recipe.features and recipe.patch * scale < 2 * CELL:
            raise UsageError(f"--features needs a --patch of {ceil_div(2 * CELL, scale)} or more")
        self._features = FeatureLoss(device) if recipe.features else None
        self._validation = Validation(held_out, scale, recipe.photo)
        bilinear = Network(enlarge(image(), "bilinear", scale))
        self._least_psnr = min(self.psnr(bilinear, {}), _FLAT) - _COLLAPSE

    def loss(self, by_pixels: Loss, step: Tensor) -> Loss:
        if not (features := self._features):
            return by_pixels
        corner = torch.stack([step % CELL, step // CELL % CELL]).long()  # each in turn

        def with_features(large: Tensor, truth: Tensor) -> Tensor:
            sharpening = features(large, truth, corner)
            sharpening += _WEAVE_WEIGHT * weave(large, truth, self._scale)
            return by_pixels(large, truth) + self._recipe.features * sharpening

        return with_features

    def pixel_loss(self, share_done: float) -> Loss:
        if self._recipe.photo:
            return _SPOILED_LOSS
        return absolute_loss if share_done < 1 - _SQUARED_FINISH else root_squared_loss

    def psnr(self, network: Network, weights: Mapping[str, Tensor]) -> float:
        return self._validation.psnr(network, weights, self._device)

    def has_diverged(self, progress: Progress) -> bool:
        collapsed = progress.psnr is not None and progress.psnr < self._least_psnr
        return collapsed or (progress.loss or 0) > self._most_loss
