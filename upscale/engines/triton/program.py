"""A network's steps as launches of the kernel, with their tables and weights on the device."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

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
from upscale.engines.triton.kernel import CHUNK, product
from upscale.networks import Network
from upscale.networks.operations import Weights
from upscale.system.arithmetic import ceil_div, rounded_up

BLOCK_PIXELS = 128
_MOST_BLOCK_CHANNELS = 64
_ALIGNMENT = 8  # channels, so that every map starts on 16 bytes


class _Tensors(NamedTuple):
    chunks: Tensor
    weights: Tensor
    bias: Tensor
    slopes: Tensor


class Program:
    def __init__(
        self, network: Network, weights: Weights, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._network, self._device, self._dtype = network, device, dtype
        self._steps = lower(network, weights)
        sizes = [
            0 if isinstance(s, Store) else rounded_up(s.channels, _ALIGNMENT) for s in self._steps
        ]
        slots, self._channels = assign_slots(sizes, last_reader_numbers(self._steps))
        self._slots = dict(zip(self._steps, slots, strict=True))
        self._tensors = {s: self._prepared(s) for s in self._steps if isinstance(s, Product)}

    def __call__(self, inputs: Sequence[Tensor], gains: Mapping[str, Tensor]) -> Tensor:
        """From N×H×W×C inputs to the N×H×W×C result."""
        scales, scale = [node.scale for node in self._network.inputs], self._network.scale
        count, height, width = len(inputs[0]), *(side // scales[0] for side in inputs[0].shape[1:3])
        pixels = count * height * width
        arena = torch.empty(self._channels * pixels, dtype=self._dtype, device=self._device)
        result = arena.new_empty(
            count, height * scale, width * scale, self._network.output.channels
        )

        def map_of(step: Step) -> Tensor:
            own = arena[self._slots[step] * pixels :][: step.channels * pixels]
            return own.view(count, height, width, step.channels)

        for step in self._steps:
            match step:
                case Load(index=index, phase=(y, x)):
                    map_of(step).copy_(inputs[index][:, y :: scales[index], x :: scales[index]])
                case Store(source=source, phase=(y, x)):
                    result[:, y::scale, x::scale] = map_of(source)
                case Gain():
                    map_of(step).copy_(gains[step.name])
                case EdgeGain(sides=sides, gains=(row_gain, column_gain)):
                    gain = map_of(step).fill_(1)
                    gain[:, 0 if sides[0] < 0 else -1] *= row_gain
                    gain[:, :, 0 if sides[1] < 0 else -1] *= column_gain
                case Product():
                    self._launch(step, arena, pixels, height, width)
        return result

    def _launch(self, step: Product, arena: Tensor, pixels: int, height: int, width: int) -> None:
        chunks, weights, bias, slopes = self._tensors[step]
        block = min(max(1 << (step.channels - 1).bit_length(), CHUNK), _MOST_BLOCK_CHANNELS)
        grid = ceil_div(pixels, BLOCK_PIXELS), ceil_div(step.channels, block)
        times, plus = (self._slots[other] if other else -1 for other in (step.times, step.plus))
        product[grid](
            *(arena, chunks, len(chunks), weights, bias, slopes),
            *(pixels, height, width, step.channels, self._slots[step]),
            *(times, step.times.channels if step.times else 1, plus),
            block_pixels=BLOCK_PIXELS,
            block_channels=block,
        )

    def _prepared(self, step: Product) -> _Tensors:
        rows, blocks = [], []
        for (source, dy, dx, channels), matrix in _dense_terms(step).items():
            for start in range(0, len(channels), CHUNK):
                block = matrix[:, start : start + CHUNK].T
                slot, first = self._slots[source], channels.start + start
                rows.append((slot, source.channels, first, len(block), dy, dx))
                blocks.append(np.pad(block, ((0, CHUNK - len(block)), (0, 0))))
        slope = 1 if step.slope is None else step.slope
        slopes = np.full(step.channels, slope, np.float32) if step.slopes is None else step.slopes
        return _Tensors(
            torch.tensor(rows, dtype=torch.int32, device=self._device),
            torch.tensor(
                np.ascontiguousarray(np.vstack(blocks)), dtype=self._dtype, device=self._device
            ),
            torch.tensor(step.bias, device=self._device),
            torch.tensor(slopes, device=self._device),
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
