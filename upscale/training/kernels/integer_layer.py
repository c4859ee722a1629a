"""Hands one convolution's tensors to the CPU's training kernels, in the form that they want."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from upscale.engines.cpu.target import Target
from upscale.networks.operations import Conv
from upscale.networks.symmetry import Indices, Orbits
from upscale.training.kernels.fourier_loops import weight_transform
from upscale.training.kernels.geometry import Geometry, Runs
from upscale.training.kernels.layer import Scratch, TrainingLayer
from upscale.training.parameters import Tensors


class IntegerLayer:
    """Before a pixel shuffle by `factor`, it puts each sub-pixel's channels side by side."""

    def __init__(
        self,
        conv: Conv,
        size: torch.Size,
        factor: int,
        orbits: Orbits | None,
        target: Target,
        scratch: Scratch,
    ) -> None:
        self._conv, lanes = conv, target.lanes
        order = np.arange(conv.channels).reshape(-1, factor**2).T.ravel()
        self._orders = torch.from_numpy(np.stack([order, order.argsort()])) if factor > 1 else None
        sides = (size[0], size[1] * conv.scale, size[2] * conv.scale)
        shape = Geometry(
            *sides, conv.sources[0].channels, conv.channels, conv.taps, conv.slope, lanes
        )
        self._transforms: list[Tensor] = []
        if orbits and conv.size == 1 and len(conv.taps[0].channels) % (lanes // 2) == 0:
            runs = _runs(orbits.columns, lanes), _runs(order.argsort()[orbits.rows], lanes)
            if all(runs):
                shape = replace(shape, input_runs=runs[0], output_runs=runs[1])
                self._transforms = [_transform(side, lanes) for side in runs]
        self._kernels = TrainingLayer(shape, target, scratch)
        self._found = self._kernels.weight_gradient, self._kernels.bias_gradient

    def start_step(self, weights: Mapping[str, Tensor]) -> None:
        weight, *bias = (self._reordered(weights[name], 0) for name in self._conv.shapes)
        if self._transforms:
            weight = self._transforms[1] @ (weight.flatten(1) @ self._transforms[0].T)
        self._weight, self._bias = weight.contiguous(), next(iter(bias), None)
        self._kernels.clear_gradients()

    def forward(self, x: Tensor, plus: Tensor | None = None) -> Tensor:
        y = torch.empty(*x.shape[:3], self._conv.channels)
        self._kernels.forward(*map(_address, (x, y, self._weight, self._bias, plus)))
        return y

    def backward(self, dy: Tensor, dx: Tensor | None, adding: bool) -> None:
        self._kernels.backward(_address(dy), _address(dx), adding)

    def gradients(self) -> Tensors:
        """The sum over the backward passes of this step."""
        weight, bias = map(torch.from_numpy, self._found)
        if self._transforms:
            weight = (self._transforms[1].T @ weight.flatten(1) @ self._transforms[0]).view(
                weight.shape
            )
        named = zip(self._conv.shapes, (weight, bias), strict=False)
        return {name: self._reordered(gradient, 1) for name, gradient in named}

    def _reordered(self, rows: Tensor, way: int) -> Tensor:
        return rows if self._orders is None else rows[self._orders[way]]


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def _runs(orbits: Indices, lanes: int) -> Runs:
    """Empty, unless the orbits lie side by side in whole vectors."""
    firsts = orbits[orbits[:, 0] % lanes == 0]
    wanted = (firsts[:, None] + np.arange(lanes)[:, None]).reshape(-1, 4)
    whole = set(map(tuple, wanted.tolist())) == set(map(tuple, orbits.tolist()))
    return tuple(map(tuple, firsts.tolist())) if whole else ()


@cache
def _transform(runs: Runs, lanes: int) -> Tensor:
    return torch.from_numpy(weight_transform(runs, lanes))
