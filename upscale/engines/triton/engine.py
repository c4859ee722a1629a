"""The torch engine, with its layers replaced by our kernel wherever that proves right."""

import threading
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from upscale.engines.torch_engine import TorchEngine
from upscale.engines.triton.program import Program
from upscale.networks import Network
from upscale.networks.operations import Weights
from upscale.system.errors import explain, warn

_CHECKED_TILE = 2, 9, 15  # pictures, rows and columns: more than one block, and not a whole number
_TOLERANCE = {torch.float32: 1e-4, torch.float16: 0.01}  # of the largest number in the result
# Launches only queue work, so streams still overlap. Triton's interpreter takes one at a time.
_LAUNCHING = threading.Lock()


class TritonEngine(TorchEngine):
    name = "triton"

    def __init__(self, weights: Weights, device: str, precision: str) -> None:
        super().__init__(weights, device, precision)
        self._arrays = weights
        self._programs: dict[tuple[Network, torch.dtype], Program] = {}

    def forward(
        self,
        network: Network,
        inputs: Sequence[Tensor],
        gains: Mapping[str, Tensor],
        dtype: torch.dtype,
    ) -> Tensor:
        with _LAUNCHING:
            if program := self._program(network, gains, dtype):
                return program(inputs, gains)
        return super().forward(network, inputs, gains, dtype)

    def _program(
        self, network: Network, gains: Mapping[str, Tensor], dtype: torch.dtype
    ) -> Program | None:
        """None once the kernel has failed its check."""
        if self.name == "triton" and (network, dtype) not in self._programs:
            try:
                self._programs[network, dtype] = self._checked(network, gains, dtype)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # such as a missing C compiler, or an old card
                self.name = "torch"
                warn(f"torch runs in place of the Triton kernel: {explain(error)}")
        return self._programs[network, dtype] if self.name == "triton" else None

    def _checked(
        self, network: Network, gains: Mapping[str, Tensor], dtype: torch.dtype
    ) -> Program:
        program = Program(network, self._arrays, self._device, dtype)
        (count, height, width), random = _CHECKED_TILE, torch.Generator().manual_seed(0)
        shapes = [(count, height * n.scale, width * n.scale, n.channels) for n in network.inputs]
        # Of low contrast, on which no sound network overflows.
        inputs = [0.4 + 0.2 * torch.rand(shape, generator=random) for shape in shapes]
        inputs = [tensor.to(self._device) for tensor in inputs]
        expected = super().forward(network, inputs, gains, torch.float32)
        gap = ((program(inputs, gains) - expected).abs().max() / expected.abs().max()).item()
        if not gap <= _TOLERANCE[dtype]:
            raise ArithmeticError(f"its result is {gap:.1%} off torch's")
        return program
