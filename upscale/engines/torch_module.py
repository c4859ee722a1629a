"""A network's operations in torch, on N×H×W×C tensors: for training, GPUs and as the reference."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from upscale.engines.base import UnsupportedError
from upscale.networks import Network
from upscale.networks.graph import last_readers
from upscale.networks.operations import Add, Conv, Enlarge, Gate, Multiply, Node, Offset, Tap

# Before torch 2.14, an M1 or M2 gets a weight's gradient wrong if it sums over more rows.
MOST_SUMMED_ROWS = {"mps": 32768}


def evaluate(
    network: Network,
    weights: Mapping[str, Tensor],
    *inputs: Tensor,
    gains: Mapping[str, Tensor] | None = None,
) -> Tensor:
    """Run `network`. A gate takes its gain from `gains`, or else from the input's own mean."""
    values = dict(zip(network.inputs, inputs, strict=True))
    last_reader = last_readers(network.nodes, lambda node: node.sources)
    for node in network.nodes:
        values[node] = apply(node, [values[source] for source in node.sources], weights, gains)
        for source in set(node.sources):
            if last_reader[source] is node:
                del values[source]
    return values[network.output]


def apply(
    node: Node,
    sources: list[Tensor],
    weights: Mapping[str, Tensor],
    gains: Mapping[str, Tensor] | None,
) -> Tensor:
    x = sources[0]
    match node:
        case Conv():
            return _convolve(node, x, weights)
        case Enlarge():
            return _enlarge(node, x)
        case Add():
            # Under autocast, this keeps the residual stream in fp32.
            return x.to(torch.promote_types(x.dtype, torch.float32)) + sources[1]
        case Multiply():
            return x * sources[1]
        case Offset():
            return x + node.amount
        case Gate():
            if gains is None:
                matrix, bias = weights[f"{node.name}.weight"], weights[f"{node.name}.bias"]
                mean = x.mean((1, 2), keepdim=True)
                gain = 1 + functional.linear(mean, matrix.flatten(1), bias).sigmoid()
            else:
                gain = gains[node.name].to(x.dtype)
            return functional.leaky_relu(x * gain, node.slope, inplace=True)
    raise UnsupportedError("torch", type(node).__name__)


def _convolve(node: Conv, x: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
    weight, bias = weights[f"{node.name}.weight"], weights.get(f"{node.name}.bias")
    if node.size == 1:
        shifted = _Shift.apply(x, node.taps) if node.radius else x
        y = _linear(shifted.flatten(0, 2), weight.flatten(1), bias)
    else:
        y = functional.conv2d(x.permute(0, 3, 1, 2), weight, bias, padding=node.size // 2)
    # Before y becomes a view: autograd copies a view that is changed in place.
    if node.slope is not None:
        y = functional.leaky_relu_(y, node.slope) if node.slope else y.relu_()
    elif node.slopes:
        y = functional.prelu(y, weights[node.slopes].to(y.dtype))
    return y.view(*x.shape[:3], -1) if node.size == 1 else y.permute(0, 2, 3, 1)


def _linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    most = MOST_SUMMED_ROWS.get(rows.device.type)
    if most and weight.requires_grad and len(rows) > most:
        return torch.cat([functional.linear(some, weight, bias) for some in rows.split(most)])
    return functional.linear(rows, weight, bias)


def _enlarge(node: Enlarge, x: Tensor) -> Tensor:
    planes = x.permute(0, 3, 1, 2)
    if node.method == "pixelshuffle":
        planes = functional.pixel_shuffle(planes, node.factor)
    else:
        planes = functional.interpolate(planes, scale_factor=node.factor, mode=node.method)
    return planes.permute(0, 2, 3, 1)


def _shift(x: Tensor, taps: tuple[Tap, ...], sign: int) -> Tensor:
    def span(step: int, size: int) -> slice:
        return slice(max(step, 0), max(size + min(step, 0), 0))

    _, height, width, _ = x.shape
    shifted = torch.zeros_like(x)
    for tap in taps:
        dy, dx, group = sign * tap.dy, sign * tap.dx, slice(tap.channels.start, tap.channels.stop)
        source = x[:, span(dy, height), span(dx, width), group]
        shifted[:, span(-dy, height), span(-dx, width), group] = source
    return shifted


class _Shift(torch.autograd.Function):
    """Autograd's own backward pass would copy the whole tensor once for each group."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, taps: tuple[Tap, ...]) -> Tensor:
        ctx.taps = taps
        return _shift(x, taps, 1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return _shift(gradients[0], ctx.taps, -1), None
