"""The feature loss, which sharpens, and the penalty that keeps it from weaving a pattern."""

from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional

from upscale.training.precision import quickest_type
from upscale.training.vgg import VGG, lpips_weights

_STAGES = 4
CELL = 2 ** (_STAGES - 1)  # the pixels across one place of the last map
_WINDOW = 8  # input pixels over which a pattern must hold to count


class FeatureLoss:
    """LPIPS (Zhang et al., 2018) on VGG16's first stages, summed over the patches."""

    def __init__(self, device: torch.device) -> None:
        dtype = quickest_type(device)
        self._weights = [weight.to(device, dtype) for weight in lpips_weights()[:_STAGES]]
        self._vgg = VGG(_STAGES, device, dtype)

    def __call__(self, large: Tensor, truth: Tensor, corner: Tensor) -> Tensor:
        """On a crop from `corner`, so that VGG's grid is not the pixel shuffle's."""
        side = (large.shape[1] // CELL - 1) * CELL
        rows, columns = corner[:, None] + torch.arange(side, device=corner.device)
        large, truth = (x.index_select(1, rows).index_select(2, columns) for x in (large, truth))
        # The maximum would send all of a gradient to one pixel in four.
        maps = partial(self._vgg.maps, halved=partial(functional.avg_pool2d, kernel_size=2))
        with torch.no_grad():
            wanted = list(maps(truth))
        return torch.stack(list(map(_distance, maps(large), wanted, self._weights))).sum()


def weave(large: Tensor, truth: Tensor, scale: int) -> Tensor:
    """The error that repeats with the pixel shuffle's period, summed over the patches.

    That is the cheapest texture for a network to invent, and a feature loss rewards any texture.
    """
    means_of = _sub_pixel_means(large.shape[1], scale, large.device)
    means = means_of @ (large - truth).permute(0, 3, 1, 2) @ means_of.T
    means = means.unflatten(3, (-1, scale)).unflatten(2, (-1, scale))
    repeating: Tensor = means - means.mean((3, 5), keepdim=True)
    return repeating.abs().flatten(1).mean(1).sum()


@cache
def _sub_pixel_means(side: int, scale: int, device: torch.device) -> Tensor:
    """A row for each window and each sub-pixel, which takes its weighted mean along one axis.

    With hard edges, a window would also count any slope, and the network would make flat blocks.
    """
    length = min(_WINDOW * scale, side)
    window = torch.hann_window(length)
    rows = []
    for start in range(0, side - length + 1, length // 2):
        for sub_pixel in range(scale):
            row = functional.pad(window, (start, side - length - start))
            row = row * (torch.arange(side) % scale == sub_pixel)
            rows.append(row / row.sum())
    return torch.stack(rows).to(device)


def _distance(ours: Tensor, wanted: Tensor, weights: Tensor) -> Tensor:
    a, b = (x.permute(0, 2, 3, 1) for x in (ours, wanted))
    a, b = (x * (x.square().sum(3, keepdim=True) + 1e-4).rsqrt() for x in (a, b))
    return ((a - b).square() @ weights).float().mean((1, 2)).sum()
