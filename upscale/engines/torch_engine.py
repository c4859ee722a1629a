"""Runs tiles through torch. The code is the same for every device, the CPU included."""

import math
import re
import threading
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch
from torch import Tensor

from upscale.engines.base import Advance, DeviceError, Tile, TileTooLargeError
from upscale.engines.torch_module import evaluate
from upscale.images.pixels import Pixels
from upscale.networks import Network
from upscale.networks.operations import Weights
from upscale.system.errors import UpscaleError, explain
from upscale.system.resources import usable_memory

_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_MAPS_ALIVE = 4  # of the largest size, at the peak of a pass
_MOST_VALUES = 2**30  # in one map; some CUDA kernels count them in 32 bits
_SETTINGS_LOCK = threading.Lock()
APPLE_LOCK = threading.Lock()  # two threads in MPS at once can abort the process
_BATCH_PIXELS = 512 * 512
_LARGEST_SIDE = 1024  # larger tiles gain nothing, and delay the encoder's start


@cache
def _cuda() -> tuple[int, str | None]:
    """How many devices there are. torch tells of an old driver only in a warning, and only once."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    first = str(caught[0].message).removeprefix("CUDA initialization: ") if caught else None
    return count, first and first.partition(" Please ")[0]


def gpu_devices() -> list[str]:
    found = [f"cuda:{index}" for index in range(_cuda()[0])]
    return [*found, "mps"] if torch.backends.mps.is_available() else found


def why_no_gpu() -> str:
    can = "has no code for it" if gpu_devices() else "finds none, or is built for the CPU alone"
    return _cuda()[1] or f"torch {torch.__version__} {can}"


def can_compute(device: str) -> bool:
    """This build of torch may have no code for an old or a very new card."""
    try:
        with APPLE_LOCK:
            return bool(torch.ones(1, device=device).add_(1).item())
    except RuntimeError:
        return False


def require_device(name: str) -> None:
    present = ["cpu", *gpu_devices()]
    if name not in present and f"{name}:0" not in present:
        build = _cuda()[1] or f"torch {torch.__version__} finds only {', '.join(present)}"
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
def true_fp32() -> Iterator[None]:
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


@dataclass(eq=False)
class _Waiting:
    """A tile that waits for a stream."""

    network: Network
    tile: Tile
    done: threading.Event = field(default_factory=threading.Event)
    error: BaseException | None = None

    def matches(self, other: "_Waiting") -> bool:
        shapes = ([array.shape for array in one.tile.inputs] for one in (self, other))
        same = self.network is other.network and next(shapes) == next(shapes)
        return same and not (self.tile.gains or other.tile.gains)  # each picture has its own


class TorchEngine:
    """Two bands are under way, each on a stream, so one's transfers overlap the other's work.

    Small tiles of one size that wait for a stream go through together, as a batch.
    """

    name = "torch"

    def __init__(self, weights: Weights, device: str, precision: str, threads: int = 0) -> None:
        if threads and device == "cpu":
            torch.set_num_threads(threads)
        self._device, self._type = torch.device(device), _TYPES[precision]
        apple = self._device.type == "mps"
        with APPLE_LOCK:
            self._weights = {
                name: torch.tensor(array, device=device) for name, array in weights.items()
            }
        self._waiting: list[_Waiting] = []
        self._waiting_lock = threading.Lock()
        self.bands_ahead = 1 if apple else 2
        self._streams: SimpleQueue[AbstractContextManager[object]] = SimpleQueue()
        for _ in range(self.bands_ahead):
            self._streams.put(APPLE_LOCK if apple else torch.Stream(self._device))

    def tile_shape(self, network: Network) -> tuple[int, int]:
        values = min(self._free_bytes() // (2 * self.bands_ahead * 4 * _MAPS_ALIVE), _MOST_VALUES)
        side = min(max(math.isqrt(values // network.widest) - 2 * network.reach, 32), _LARGEST_SIDE)
        return side, side

    def run(self, network: Network, tile: Tile, advance: Advance) -> None:
        own = _Waiting(network, tile)
        with self._waiting_lock:
            self._waiting.append(own)
        stream = self._streams.get()
        batch = self._take_batch(own)
        try:
            if batch:
                with self._as_current_device(), stream, torch.inference_mode():
                    self._run_batch(network, [one.tile for one in batch])
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # they hold the device's memory
            for one in batch:
                one.error = error
        finally:
            self._streams.put(stream)
            for one in batch:
                one.done.set()
        own.done.wait()
        if isinstance(own.error, RuntimeError) and is_out_of_memory(own.error):
            raise TileTooLargeError from own.error
        if isinstance(own.error, RuntimeError):
            cause = explain(own.error)
            raise DeviceError(f"{self._device} failed ({cause}); try --device cpu") from own.error
        if own.error:
            raise own.error
        advance(1)

    def forward(
        self,
        network: Network,
        inputs: Sequence[Tensor],
        gains: Mapping[str, Tensor],
        dtype: torch.dtype,
    ) -> Tensor:
        """On tensors that are on the device."""
        with true_fp32() if dtype == torch.float32 else torch.autocast(self._device.type, dtype):
            return evaluate(network, self._weights, *inputs, gains=gains)

    def _take_batch(self, own: _Waiting) -> list[_Waiting]:
        """Empty if another thread has taken this tile along already."""
        height, width = own.tile.inputs[0].shape[:2]
        with self._waiting_lock:
            if own not in self._waiting:
                return []
            others = [one for one in self._waiting if one is not own and own.matches(one)]
            batch = [own, *others][: max(_BATCH_PIXELS // (height * width), 1)]
            self._waiting = [one for one in self._waiting if one not in batch]
        return batch

    def _as_current_device(self) -> AbstractContextManager[object]:
        """Leaving a stream goes back to the current device, and would open a context on GPU 0."""
        return torch.cuda.device(self._device) if self._device.type == "cuda" else nullcontext()

    def _run_batch(self, network: Network, tiles: list[Tile]) -> None:
        by_input = zip(*(tile.inputs for tile in tiles), strict=True)
        inputs = [torch.cat([self._upload(array) for array in arrays]) for arrays in by_input]
        gains = {name: torch.tensor(g, device=self._device) for name, g in tiles[0].gains.items()}
        results = self.forward(network, inputs, gains, self._type)
        if self._type == torch.float16 and not results.isfinite().all():  # it overflowed
            results = self.forward(network, inputs, gains, torch.float32)
        for tile, result in zip(tiles, results, strict=True):
            self._download(tile.keep.of(result, network.scale), tile.out)

    def _free_bytes(self) -> int:
        if (device := self._device).type != "cuda":
            return usable_memory()
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + reusable

    def _upload(self, pixels: Pixels) -> Tensor:
        # Bytes travel as they are; torch has almost no operations for uint16.
        staged = self._host_tensor(
            pixels.shape, torch.uint8 if pixels.dtype == np.uint8 else torch.float32
        )
        np.copyto(staged.numpy(), pixels)
        tensor = staged.to(self._device, non_blocking=self._device.type == "cuda")[None]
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
        staged = self._host_tensor(result.shape, result.dtype).copy_(result)
        np.copyto(out, staged.numpy(), casting="unsafe")

    def _host_tensor(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Pinned, so that a transfer runs beside the other stream's work. torch reuses these."""
        return torch.empty(shape, dtype=dtype, pin_memory=self._device.type == "cuda")
