"""SCNet's gradients from Triton kernels, which do each layer with its shift, activation and sum."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from upscale.engines.torch_module import evaluate
from upscale.networks import Network
from upscale.networks.operations import Add, Conv, Tap
from upscale.system.arithmetic import ceil_div
from upscale.training.cuda import kernels
from upscale.training.losses import Loss
from upscale.training.parameters import Tensors, joined, parted

_BLOCK_PIXELS = 64
_WIDEST_BLOCK, _DEEPEST_BLOCK = 128, 64
_STAGES = 2
_SUMMING_PROGRAMS = 128  # about one for each of a large card's processors


class _Layer(NamedTuple):
    """A convolution, and what happens to its result before the next one reads it."""

    conv: Conv
    ends_block: bool = False  # the input of the layer before is added
    factor: int = 1  # of a pixel shuffle
    taps: tuple[Tap, ...] = ()  # of a shift


class FusedPass:
    """For a chain of 1×1 convolutions, with pixel shuffles and blocks of two layers."""

    def __init__(self, network: Network) -> None:
        self._layers = [_layer(*pair) for pair in pairwise(network.convs)]
        self._layers.append(_Layer(network.convs[-1]))
        self._rest = Network(network.output, given=network.convs[-1])

    def __call__(
        self, weights: Mapping[str, Tensor], small: Tensor, truth: Tensor, loss_of: Loss
    ) -> tuple[Tensor, Tensors]:
        halves = parted(joined(weights.values()).half(), weights)
        matrices, maps = [], [small.half().contiguous()]
        for layer in self._layers:
            name, factor = layer.conv.name, layer.factor
            matrices.append(_by_sub_pixel(halves[f"{name}.weight"], factor))
            bias = _by_sub_pixel(weights[f"{name}.bias"], factor)
            plus = maps[-2] if layer.ends_block else None
            maps.append(_product(maps[-1], matrices[-1], layer, plus, bias=bias))

        residual = maps.pop().float().requires_grad_()
        loss = loss_of(evaluate(self._rest, {}, residual, small), truth)
        gain = truth[..., 0].numel()  # which brings a mean's gradient into fp16's range
        gradient = (torch.autograd.grad(loss, residual)[0] * gain).half().contiguous()

        gradients: Tensors = {}
        skipped = None  # the gradient that goes around a block
        for index, layer in reversed(list(enumerate(self._layers))):
            inputs = maps.pop()
            gradients |= _weight_gradients(inputs, gradient, layer, 1 / gain)
            if index:
                before = self._layers[index - 1]
                earlier = _product(gradient, matrices[index], before, skipped, signs=inputs)
                gradient, skipped = earlier, gradient if layer.ends_block else None
        return loss.detach(), {name: gradients[name] for name in weights}


def _layer(conv: Conv, following: Conv) -> _Layer:
    between, taps = following.sources[0], following.taps if following.radius else ()
    return _Layer(conv, isinstance(between, Add), between.shuffle_factor, taps)


def _product(
    inputs: Tensor,
    matrix: Tensor,
    layer: _Layer,
    plus: Tensor | None,
    bias: Tensor | None = None,
    signs: Tensor | None = None,
) -> Tensor:
    """`layer`'s result. Or, given that result as `signs`, the gradient before its activation."""
    backward, (count, height, width, depth) = signs is not None, inputs.shape
    channels, pixels = matrix.numel() // depth, count * height * width
    layout, size, shape = kernels.IN_PLACE, layer.factor, (count, height, width, channels)
    steps = tuple(step if backward else -step for tap in layer.taps for step in (tap.dy, tap.dx))
    if steps:
        layout, size = kernels.SHIFTED, channels // len(layer.taps)
    elif size > 1 and backward:
        layout, shape = kernels.UNSHUFFLED, (count, height // size, width // size, -1)
    elif size > 1:
        layout, shape = kernels.SHUFFLED, (count, height * size, width * size, -1)
    out, block = inputs.new_empty(pixels * channels), _block(channels)
    kernels.product[ceil_div(pixels, _BLOCK_PIXELS), ceil_div(channels, block)](
        *(inputs, matrix, bias, plus, signs, out, pixels, height, width, depth, channels),
        *(backward, layer.conv.slope, layout, size, steps),
        *(_BLOCK_PIXELS, min(_block(depth), _DEEPEST_BLOCK), block),
        num_stages=_STAGES,
    )
    return out.view(shape)


def _weight_gradients(inputs: Tensor, gradient: Tensor, layer: _Layer, factor: float) -> Tensors:
    depth, channels, pixels = inputs.shape[3], gradient.shape[3], inputs[..., 0].numel()
    across, down = ceil_div(depth, _block(depth)), ceil_div(channels, _block(channels))
    turns = ceil_div(pixels * across * down, _SUMMING_PROGRAMS * _BLOCK_PIXELS)
    shares = ceil_div(pixels, turns * _BLOCK_PIXELS)
    sums = torch.empty(shares, channels * (depth + 1), device=inputs.device)
    kernels.weight_gradient[down, across, shares](
        *(inputs, gradient, sums, pixels, factor, depth, channels, turns),
        *(_BLOCK_PIXELS, _block(depth), _block(channels)),
        num_warps=8 if channels >= _WIDEST_BLOCK else 4,
    )
    parts = sums.sum(0).split([channels * depth, channels])
    return {
        name: part.view(layer.factor**2, -1, *shape[1:]).transpose(0, 1).reshape(shape)
        for (name, shape), part in zip(layer.conv.shapes.items(), parts, strict=True)
    }


def _by_sub_pixel(tensor: Tensor, factor: int) -> Tensor:
    """A checkpoint keeps a feature's sub-pixels together; the kernels, a sub-pixel's features."""
    return tensor.view(-1, factor**2, *tensor.shape[1:]).transpose(0, 1).contiguous()


def _block(count: int) -> int:
    """A power of two, and at least the 16 that tensor cores take."""
    return min(max(1 << (count - 1).bit_length(), 16), _WIDEST_BLOCK)
