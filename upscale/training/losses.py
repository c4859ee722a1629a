"""How far results are from their truths, pixel by pixel. Each loss is a sum over the patches."""

from collections.abc import Callable

import torch
from torch import Tensor

from upscale.scoring.metrics import LUMA

Loss = Callable[[Tensor, Tensor], Tensor]  # of results and truths, N×H×W×3
_BAD_ERROR = 0.1
_FAINT_TINT = 1 / 255  # less than this hardly counts
LUMA_SHARE = 0.75  # the eye sees detail in brightness far better than in colour


def absolute_loss(large: Tensor, truth: Tensor, luma_share: float = LUMA_SHARE) -> Tensor:
    errors = _by_patch(large - truth, torch.abs, luma_share)
    return _softened(errors + _tint(large, _grey_patches(truth)))


def root_squared_loss(large: Tensor, truth: Tensor) -> Tensor:
    """The root for each patch, so that the busiest patches do not take over.

    Grey patches, which include most text, keep the absolute error: squares forgive faint ghosts.
    """
    errors = (_by_patch(large - truth, torch.square, LUMA_SHARE) + 1e-8).sqrt()
    grey = _grey_patches(truth)
    absolute = _by_patch(large[grey] - truth[grey], torch.abs, LUMA_SHARE)
    return _softened(errors.index_put((grey,), absolute) + _tint(large, grey))


def _grey_patches(truth: Tensor) -> Tensor:
    return (truth[..., 1:] == truth[..., :1]).flatten(1).all(1).nonzero()[:, 0]


def _tint(large: Tensor, grey: Tensor) -> Tensor:
    """The colour in each patch that should be grey, which is nearly free beside an edge's error."""
    colours = large[grey] - large[grey].mean(3, keepdim=True)
    sizes = (colours.square().mean((1, 2, 3)) + _FAINT_TINT**2).sqrt() - _FAINT_TINT
    return large.new_zeros(len(large)).index_put((grey,), sizes)


def _softened(errors: Tensor) -> Tensor:
    """Their sum, in which a patch that is far out counts for little more than a bad one."""
    return _BAD_ERROR * (errors / _BAD_ERROR).log1p().sum()


def _by_patch(error: Tensor, size: Callable[[Tensor], Tensor], luma_share: float) -> Tensor:
    luma = size(error @ error.new_tensor(LUMA)).mean((1, 2))
    return torch.lerp(size(error).mean((1, 2, 3)), luma, luma_share)
