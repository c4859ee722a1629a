"""The feature loss, which sharpens, and the penalty that keeps it from weaving a pattern."""

import os
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from upscale.training.precision import quickest_type
from upscale.training.vgg import VGG

_STAGES = 4
CELL = 2 ** (_STAGES - 1)  # the pixels across one place of the last map
_WINDOW = int(os.environ.get("WIN", 4))  # input pixels over which a pattern must hold to count


class FeatureLoss:
    def __init__(self, device: torch.device) -> None:
        self._vgg = VGG(_STAGES, device, quickest_type(device))
        self.w = [None] * 4
        if os.environ.get("LEARNED"):
            w = torch.load(
                "/work/main/.venv/lib/python3.11/site-packages/lpips/weights/v0.1/vgg.pth", "cpu"
            )
            self.w = [w[f"lin{i}.model.1.weight"].flatten() for i in range(4)]

    def __call__(self, large: Tensor, truth: Tensor, corner: tuple[int, int]) -> Tensor:
        """On a crop from `corner`, so that VGG's grid is not the pixel shuffle's."""
        side = (large.shape[1] // CELL - 1) * CELL
        crop = slice(None), *(slice(start, start + side) for start in corner)
        # The maximum would send all of a gradient to one pixel in four.
        maps = partial(self._vgg.maps, halved=partial(functional.avg_pool2d, kernel_size=2))
        with torch.no_grad():
            wanted = list(maps(truth[crop]))
        return torch.stack(list(map(_distance, maps(large[crop]), wanted, self.w))).sum()


def _distance(ours: Tensor, wanted: Tensor, w) -> Tensor:
    a, b = (x.permute(0, 2, 3, 1) for x in (ours, wanted))
    a, b = (x * (x.square().sum(3, keepdim=True) + 1e-4).rsqrt() for x in (a, b))
    d = (a - b).square()
    d = d.sum(3).float() * 0.1 if w is None else (d @ w.to(d.dtype)).float()
    return d.mean((1, 2)).sum()


def weave(large: Tensor, truth: Tensor, scale: int) -> Tensor:
    """The error that repeats with the pixel shuffle's period, summed over the patches."""
    error = (large - truth).permute(0, 3, 1, 2)
    cells = functional.pixel_unshuffle(error, scale)
    means = functional.avg_pool2d(cells, _WINDOW, _WINDOW // 2).unflatten(1, (3, -1))
    return (means - means.mean(2, keepdim=True)).abs().mean((1, 2, 3, 4)).sum()
