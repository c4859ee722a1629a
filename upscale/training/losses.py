"""How far results are from their truths, pixel by pixel. Each loss is a sum over the patches."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from upscale.scoring.metrics import LUMA

Loss = Callable[[Tensor, Tensor], Tensor]  # of results and truths, N×H×W×3
_BAD_ERROR = 0.1
_FAINT_TINT = 1 / 255  # less than this hardly counts
LUMA_SHARE = 0.75  # the eye sees detail in brightness far better than in colour


def absolute_loss(large: Tensor, truth: Tensor, luma_share: float = LUMA_SHARE) -> Tensor:
    errors = _by_patch(large - truth, torch.abs, luma_share)
    return _softened(errors + _where_grey(_are_grey(truth), _tint, large))


def root_squared_loss(large: Tensor, truth: Tensor) -> Tensor:
    """The root for each patch, so that the busiest patches do not take over.

    Grey patches, which include most text, keep the absolute error: squares forgive faint ghosts.
    """
    errors = (_by_patch(large - truth, torch.square, LUMA_SHARE) + 1e-8).sqrt()
    grey = _are_grey(truth)
    absolute = _where_grey(grey, lambda e: _by_patch(e, torch.abs, LUMA_SHARE), large - truth)
    return _softened(torch.where(grey, absolute, errors) + _where_grey(grey, _tint, large))


@cache
def colour(levels: tuple[float, ...], device: torch.device) -> Tensor:
    """Made once, since a replayed step cannot copy from the host."""
    return torch.tensor(levels, device=device)


def _are_grey(truth: Tensor) -> Tensor:
    return (truth[..., 1:] == truth[..., :1]).flatten(1).all(1)


def _where_grey(grey: Tensor, measure: Callable[[Tensor], Tensor], patches: Tensor) -> Tensor:
    """Each grey patch's measure, and zero for the others."""
    if patches.is_cpu:  # which can pick those few; a GPU would have to wait for their count
        return patches.new_zeros(len(patches)).index_put((grey,), measure(patches[grey]))
    return measure(patches) * grey


def _tint(large: Tensor) -> Tensor:
    """The colour in each patch, which is nearly free beside an edge's error."""
    colours = large - large.mean(3, keepdim=True)
    return (colours.square().mean((1, 2, 3)) + _FAINT_TINT**2).sqrt() - _FAINT_TINT


def _softened(errors: Tensor) -> Tensor:
    """Their sum, in which a patch that is far out counts for little more than a bad one."""
    return _BAD_ERROR * (errors / _BAD_ERROR).log1p().sum()


def _by_patch(error: Tensor, size: Callable[[Tensor], Tensor], luma_share: float) -> Tensor:
    luma = size((error * colour(LUMA, error.device)).sum(3)).mean((1, 2))
    return torch.lerp(size(error).mean((1, 2, 3)), luma, luma_share)
