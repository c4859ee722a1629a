"""One convolution's launches of the kernels. Maps are N×H×W×C in fp16."""

from typing import NamedTuple

import torch
from torch import Tensor

from upscale.networks.operations import Conv, Tap
from upscale.system.arithmetic import ceil_div
from upscale.training.cuda import kernels

_BLOCK_PIXELS = 64
_WIDEST_BLOCK, _DEEPEST_BLOCK = 128, 64
_STAGES = 2  # of loads in flight; more leave room for fewer programs
_SUMMING_WARPS = 1024  # enough to fill a large card; each program's sums must be added up


class Layer(NamedTuple):
    """A convolution, which stores its result as the next one reads it."""

    conv: Conv
    factor: int = 1  # of a pixel shuffle
    shift: tuple[Tap, ...] = ()

    def forward(
        self, inputs: Tensor, weight: Tensor, bias: Tensor | None, plus: Tensor | None
    ) -> Tensor:
        matrix = self._by_sub_pixel(weight.permute(0, 2, 3, 1))
        bias = None if bias is None else self._by_sub_pixel(bias)
        return _product(inputs, matrix, self.conv.size, plus, self, bias=bias)

    def backward(
        self,
        gradient: Tensor,
        weight: Tensor,
        inputs: Tensor,
        before: "Layer | None",
        plus: Tensor | None,
    ) -> Tensor:
        """The gradient of `inputs`, taken back through the activation of the layer `before`."""
        matrix = self._by_sub_pixel(weight).view(weight.shape)
        if self.conv.size > 1:
            matrix = matrix.flip(2, 3).permute(2, 3, 0, 1).contiguous()
        return _product(gradient, matrix, self.conv.size, plus, before, signs=inputs)

    def weight_gradients(self, inputs: Tensor, gradient: Tensor) -> list[Tensor]:
        """The weight's, and the bias's if there is one."""
        (count, height, width, _), side = inputs.shape, self.conv.size
        pixels, depth, channels = (
            count * height * width,
            inputs.shape[3] * side**2,
            gradient.shape[3],
        )
        down, across = ceil_div(channels, _block(channels)), ceil_div(depth, _block(depth))
        warps = 8 if channels >= _WIDEST_BLOCK else 4
        turns = ceil_div(pixels * down * across * warps, _SUMMING_WARPS * _BLOCK_PIXELS)
        shares = ceil_div(pixels, turns * _BLOCK_PIXELS)
        sums = torch.empty(shares, channels * (depth + 1), device=inputs.device)
        kernels.weight_gradient[down, across, shares](
            *(inputs, gradient, sums, pixels, height, width, depth, side, channels, turns),
            *(_BLOCK_PIXELS, _block(depth), _block(channels)),
            num_warps=warps,
        )
        of_weight, of_bias = (
            part.view(self.factor**2, channels // self.factor**2, -1).transpose(0, 1)
            for part in sums.sum(0).split([channels * depth, channels])
        )
        of_weight = of_weight.reshape(channels, side, side, -1).permute(0, 3, 1, 2)
        return [of_weight, of_bias.flatten()] if self.conv.bias else [of_weight]

    def _by_sub_pixel(self, tensor: Tensor) -> Tensor:
        """A checkpoint keeps a feature's sub-pixels together; a kernel, a sub-pixel's features."""
        return tensor.view(-1, self.factor**2, *tensor.shape[1:]).transpose(0, 1).contiguous()


def _product(
    inputs: Tensor,
    matrix: Tensor,
    side: int,
    plus: Tensor | None,
    layer: Layer | None,
    bias: Tensor | None = None,
    signs: Tensor | None = None,
) -> Tensor:
    """`layer`'s result. Or, given that result as `signs`, the gradient before its activation."""
    slope, size, shift = (layer.conv.slope, layer.factor, layer.shift) if layer else (None, 1, ())
    backward, (count, height, width, _) = signs is not None, inputs.shape
    pixels, depth = count * height * width, inputs.shape[3] * side**2
    channels = matrix.numel() // depth
    layout, shape = kernels.IN_PLACE, (count, height, width, -1)
    steps = tuple(step if backward else -step for tap in shift for step in (tap.dy, tap.dx))
    if shift:
        layout, size = kernels.SHIFTED, channels // len(shift)
    elif size > 1 and backward:
        layout, shape = kernels.UNSHUFFLED, (count, height // size, width // size, -1)
    elif size > 1:
        layout, shape = kernels.SHUFFLED, (count, height * size, width * size, -1)
    out, block = inputs.new_empty(pixels * channels), _block(channels)
    kernels.product[ceil_div(pixels, _BLOCK_PIXELS), ceil_div(channels, block)](
        *(inputs, matrix, bias, plus, signs, out, pixels, height, width, depth, side, channels),
        *(backward, slope, layout, size, steps),
        *(_BLOCK_PIXELS, min(_block(depth), _DEEPEST_BLOCK), block),
        num_stages=_STAGES,
    )
    return out.view(shape)


def _block(count: int) -> int:
    """A power of two, and at least the 16 that tensor cores take."""
    return min(max(1 << (count - 1).bit_length(), 16), _WIDEST_BLOCK)
