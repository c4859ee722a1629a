"""The feature loss, which sharpens, and the penalty that keeps it from weaving a pattern."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from upscale.training.precision import quickest_type
from upscale.training.vgg import VGG, lpips_weights

_STAGES = 4
CELL = 2 ** (_STAGES - 1)  # the pixels across one place of the last map
_WINDOWS = (4, 12)  # input pixels. In the larger, the truth's own grain has averaged out.


class FeatureLoss:
    """LPIPS (Zhang et al., 2018) on VGG16's first stages, summed over the patches."""

    def __init__(self, device: torch.device) -> None:
        dtype = quickest_type(device)
        self._weights = [weight.to(device, dtype) for weight in lpips_weights()[:_STAGES]]
        self._vgg = VGG(_STAGES, device, dtype)

    def __call__(self, large: Tensor, truth: Tensor, corner: tuple[int, int]) -> Tensor:
        """On a crop from `corner`, so that VGG's grid is not the pixel shuffle's."""
        side = (large.shape[1] // CELL - 1) * CELL
        crop = slice(None), *(slice(start, start + side) for start in corner)
        # The maximum would send all of a gradient to one pixel in four.
        maps = partial(self._vgg.maps, halved=partial(functional.avg_pool2d, kernel_size=2))
        with torch.no_grad():
            wanted = list(maps(truth[crop]))
        return torch.stack(list(map(_distance, maps(large[crop]), wanted, self._weights))).sum()


def weave(large: Tensor, truth: Tensor, scale: int) -> Tensor:
    """The error that repeats with the pixel shuffle's period, summed over the patches.

    That is the cheapest texture for a network to invent, and a feature loss rewards any texture.
    Taken of the result alone, it would be least for flat blocks.
    """
    cells = functional.pixel_unshuffle((large - truth).permute(0, 3, 1, 2), scale)
    total = large.new_zeros(())
    for window in (min(side, cells.shape[-1]) for side in _WINDOWS):
        means = functional.avg_pool2d(cells, window, window // 2).unflatten(1, (3, -1))
        total = total + (means - means.mean(2, keepdim=True)).abs().mean((1, 2, 3, 4)).sum()
    return total


def _distance(ours: Tensor, wanted: Tensor, weights: Tensor) -> Tensor:
    a, b = (x.permute(0, 2, 3, 1) for x in (ours, wanted))
    a, b = (x * (x.square().sum(3, keepdim=True) + 1e-4).rsqrt() for x in (a, b))
    return ((a - b).square() @ weights).float().mean((1, 2)).sum()
