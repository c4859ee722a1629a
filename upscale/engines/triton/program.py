"""A network's steps as launches of the kernel, with their tables and weights on the device."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from upscale.engines.base import TileTooLargeError
from upscale.engines.lowering import (
    EdgeGain,
    Gain,
    Load,
    Matrix,
    Product,
    Read,
    Step,
    Store,
    assign_slots,
    last_reader_numbers,
    lower,
)
from upscale.engines.triton import kernel
from upscale.networks import Network
from upscale.networks.operations import Weights
from upscale.system.arithmetic import ceil_div, rounded_up

BLOCK_PIXELS = 128
_MOST_BLOCK_CHANNELS = 64
_GROUP, _CHUNK = kernel.GROUP.value, kernel.CHUNK.value


class _Tensors(NamedTuple):
    chunks: Tensor
    weights: Tensor
    bias: Tensor
    slopes: Tensor


class Program:
    """Every map is padded with zeros to whole groups of channels."""

    def __init__(
        self, network: Network, weights: Weights, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._network, self._device, self._dtype = network, device, dtype
        self._steps = lower(network, weights)
        products = [step for step in self._steps if isinstance(step, Product)]
        self._groups = {step: ceil_div(step.channels, _GROUP) for step in self._steps}
        # An edge's gain is one number for a pixel, which we repeat for each channel of its reader.
        self._groups |= {step.times: self._groups[step] for step in products if step.times}
        sizes = [0 if isinstance(step, Store) else self._groups[step] for step in self._steps]
        slots, self._arena_groups = assign_slots(sizes, last_reader_numbers(self._steps))
        self._slots = dict(zip(self._steps, slots, strict=True))
        self._tensors = {step: self._prepared(step) for step in products}

    def __call__(self, inputs: Sequence[Tensor], gains: Mapping[str, Tensor]) -> Tensor:
        """From N×H×W×C inputs to the N×H×W×C result."""
        scales, scale = [node.scale for node in self._network.inputs], self._network.scale
        count, height, width = len(inputs[0]), *(side // scales[0] for side in inputs[0].shape[1:3])
        pixels = count * height * width
        if (pixels + BLOCK_PIXELS) * _GROUP * max(self._groups.values()) >= 2**31:
            raise TileTooLargeError
        arena = inputs[0].new_empty(self._arena_groups, pixels * _GROUP, dtype=self._dtype)
        colours = self._network.output.channels
        result = arena.new_empty(count, height * scale, width * scale, colours)

        def map_of(step: Step) -> Tensor:
            return arena[self._slots[step] :][: self._groups[step]].view(count, height, width, -1)

        for step in self._steps:
            match step:
                case Load(index=index, phase=(y, x)):
                    phase = inputs[index][:, y :: scales[index], x :: scales[index]]
                    map_of(step).zero_()[..., : step.channels] = phase
                case Store(source=source, phase=(y, x)):
                    result[:, y::scale, x::scale] = map_of(source)[..., :colours]
                case Gain():
                    map_of(step).zero_()[..., : step.channels] = gains[step.name]
                case EdgeGain(sides=sides, gains=(row_gain, column_gain)):
                    gain = map_of(step).fill_(1)
                    gain[:, 0 if sides[0] < 0 else -1] *= row_gain
                    gain[:, :, 0 if sides[1] < 0 else -1] *= column_gain
                case Product():
                    self._launch(step, arena, pixels, height, width)
        return result

    def _launch(self, step: Product, arena: Tensor, pixels: int, height: int, width: int) -> None:
        (chunks, weights, bias, slopes), groups = self._tensors[step], self._groups[step]
        power_of_two = 1 << (step.channels - 1).bit_length()
        block = min(max(power_of_two, _CHUNK), _MOST_BLOCK_CHANNELS)
        grid = ceil_div(pixels, BLOCK_PIXELS), ceil_div(groups * _GROUP, block)
        slots = (self._slots[one] if one else -1 for one in (step, step.times, step.plus))
        kernel.product[grid](
            *(arena, chunks, weights, bias, slopes),
            *(pixels, height, width, groups, *slots),
            chunk_count=len(chunks),
            block_pixels=BLOCK_PIXELS,
            block_channels=block,
        )

    def _prepared(self, step: Product) -> _Tensors:
        rows, blocks = [], []
        padding = 0, self._groups[step] * _GROUP - step.channels
        for (source, dy, dx, channels), matrix in _dense_terms(step).items():
            # It reads whole groups, with weights of zero for the channels that are not its own.
            first, stop = channels.start // _GROUP, ceil_div(channels.stop, _GROUP)
            before = channels.start % _GROUP
            after = rounded_up(before + len(channels), _CHUNK) - before - len(channels)
            blocks.append(np.pad(matrix.T, ((before, after), padding)))
            for group in range(first, stop, _CHUNK // _GROUP):
                count = min(stop - group, _CHUNK // _GROUP)
                rows.append((self._slots[source], self._groups[source], group, count, dy, dx))
        slope = 1 if step.slope is None else step.slope
        slopes = np.full(step.channels, slope, np.float32) if step.slopes is None else step.slopes
        return _Tensors(
            torch.tensor(rows, dtype=torch.int32, device=self._device),
            torch.tensor(np.vstack(blocks), dtype=self._dtype, device=self._device).contiguous(),
            torch.tensor(np.pad(step.bias, padding), device=self._device),
            torch.tensor(np.pad(slopes, padding), device=self._device),
        )


def _dense_terms(step: Product) -> dict[Read, Matrix]:
    """A depthwise step as a diagonal matrix: on tensor cores, the zeros cost next to nothing."""
    if not step.depthwise:
        return step.terms
    unit = np.eye(step.channels, dtype=np.float32)
    return {
        read._replace(
            channels=range(read.channels.start, read.channels.start + step.channels)
        ): unit * share[0, 0]
        for read, share in step.terms.items()
    }
