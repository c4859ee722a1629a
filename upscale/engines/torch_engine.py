"""Runs tiles through torch. The code is the same for every device, the CPU included."""

import math
import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch
from torch import Tensor

from upscale.engines.base import Advance, Tile, TileTooLargeError
from upscale.engines.torch_module import evaluate
from upscale.images.pixels import Pixels
from upscale.networks import Network
from upscale.networks.operations import Weights
from upscale.system.errors import UpscaleError
from upscale.system.resources import usable_memory

_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_MAPS_ALIVE = 4  # of the largest size, at the peak of a pass
_MOST_VALUES = 2**30  # in one map; some CUDA kernels count them in 32 bits
_SETTINGS_LOCK = threading.Lock()
_APPLE_LOCK = threading.Lock()  # two threads in MPS at once can abort the process
_LARGEST_SIDE = 1024  # larger tiles gain nothing, and delay the encoder's start


def gpu_devices() -> list[str]:
    count = torch.cuda.is_available() and torch.cuda.device_count()  # a driver may be too old
    found = [f"cuda:{index}" for index in range(count)]
    return [*found, "mps"] if torch.backends.mps.is_available() else found


def can_compute(device: str) -> bool:
    """This build of torch may have no code for an old or a very new card."""
    try:
        with _APPLE_LOCK:
            return bool(torch.ones(1, device=device).add_(1).item())
    except RuntimeError:
        return False


def require_device(name: str) -> None:
    present = ["cpu", *gpu_devices()]
    if name not in present and f"{name}:0" not in present:
        build = f"torch {torch.__version__} finds only {', '.join(present)}"
        raise UpscaleError(
            f"the device {name} is not available: {build}; use --device {present[-1]}"
        )
    if not can_compute(name):
        raise UpscaleError(f"torch {torch.__version__} cannot compute on {name}; use --device cpu")


def is_out_of_memory(error: RuntimeError) -> bool:
    """Only CUDA's allocator has a class for this; the rest say it in words."""
    words = "out of memory|can't allocate memory|not enough memory|Invalid buffer size"
    return bool(re.search(f"{words}|STATUS_.*ALLOC(ATION)?_FAILED", str(error)))


@contextmanager
def _true_fp32() -> Iterator[None]:
    """CUDA may compute in TF32. The settings belong to the whole process."""
    backends: Any = torch.backends
    kinds = backends.cudnn.conv, backends.cuda.matmul
    with _SETTINGS_LOCK:
        before = [kind.fp32_precision for kind in kinds]
        try:
            for kind in kinds:
                kind.fp32_precision = "ieee"
            yield
        finally:
            for kind, setting in zip(kinds, before, strict=True):
                kind.fp32_precision = setting


class TorchEngine:
    """Two bands are under way, each on a stream, so one's transfers overlap the other's work."""

    def __init__(self, weights: Weights, device: str, precision: str, threads: int = 0) -> None:
        if threads and device == "cpu":
            torch.set_num_threads(threads)
        self._device, self._type = torch.device(device), _TYPES[precision]
        apple = self._device.type == "mps"
        with _APPLE_LOCK:
            self._weights = {
                name: torch.tensor(array, device=device) for name, array in weights.items()
            }
        self.bands_ahead = 1 if apple else 2
        self._streams: SimpleQueue[AbstractContextManager[object]] = SimpleQueue()
        for _ in range(self.bands_ahead):
            self._streams.put(_APPLE_LOCK if apple else torch.Stream(self._device))

    def tile_shape(self, network: Network) -> tuple[int, int]:
        values = min(self._free_bytes() // (2 * self.bands_ahead * 4 * _MAPS_ALIVE), _MOST_VALUES)
        side = min(max(math.isqrt(values // network.widest) - 2 * network.reach, 32), _LARGEST_SIDE)
        return side, side

    def run(self, network: Network, tile: Tile, advance: Advance) -> None:
        stream = self._streams.get()
        try:
            with stream, torch.inference_mode():
                result = self._evaluate(network, tile, self._type)
                if self._type == torch.float16 and not result.isfinite().all():
                    result = self._evaluate(network, tile, torch.float32)  # fp16 overflowed
                self._download(result, tile.out)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise TileTooLargeError from error
            raise
        finally:
            self._streams.put(stream)
        advance(1)

    def _evaluate(self, network: Network, tile: Tile, dtype: torch.dtype) -> Tensor:
        gains = {name: torch.tensor(gain, device=self._device) for name, gain in tile.gains.items()}
        with _true_fp32() if dtype == torch.float32 else torch.autocast(self._device.type, dtype):
            result = evaluate(network, self._weights, *map(self._upload, tile.inputs), gains=gains)
        kept: Tensor = tile.keep.of(result[0], network.scale)
        return kept

    def _free_bytes(self) -> int:
        if (device := self._device).type != "cuda":
            return usable_memory()
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + reusable

    def _upload(self, pixels: Pixels) -> Tensor:
        # Bytes travel as they are; torch has almost no operations for uint16.
        packed = np.array(pixels, np.uint8 if pixels.dtype == np.uint8 else np.float32, order="C")
        tensor = torch.from_numpy(packed).to(self._device)[None]
        return tensor / np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else tensor

    def _download(self, result: Tensor, out: Pixels) -> None:
        result = result.float().mean(2, keepdim=True) if out.shape[2] == 1 else result.float()
        if out.dtype.kind == "u":
            peak = np.iinfo(out.dtype).max
            result = (
                (result * peak + 0.5)
                .clamp_(0, peak)
                .to(torch.uint8 if peak == 255 else torch.int32)
            )
        np.copyto(out, result.cpu().numpy(), casting="unsafe")
