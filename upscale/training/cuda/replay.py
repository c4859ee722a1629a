"""A training step is thousands of short kernels, which Python launches slower than they run."""

from collections.abc import Callable

import torch
from torch import Tensor


class Replay:
    """Records what `step` launches as a CUDA graph, and later calls launch that at once.

    So `step` must not read a tensor's value, nor depend on anything that changes but tensors.
    """

    def __init__(self, step: Callable[..., Tensor], device: torch.device) -> None:
        self._step, self._device = step, device
        self._graph = torch.cuda.CUDAGraph()
        self._inputs: list[Tensor] = []

    def __call__(self, *inputs: Tensor) -> Tensor:
        """The next call overwrites the result."""
        with torch.cuda.device(self._device):
            if not self._inputs:
                return self._run_and_record(inputs)
            for own, given in zip(self._inputs, inputs, strict=True):
                own.copy_(given)
            self._graph.replay()
            return self._result

    def _run_and_record(self, inputs: tuple[Tensor, ...]) -> Tensor:
        self._inputs = [tensor.to(self._device) for tensor in inputs]
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):  # libraries set themselves up, which cannot be recorded
            result = self._step(*self._inputs)
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._result = self._step(*self._inputs)
        return result
