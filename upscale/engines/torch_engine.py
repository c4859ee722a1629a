"""Runs tiles through torch. The code is the same for every device, the CPU included."""

import math

import numpy as np
import torch
from torch import Tensor

from upscale.engines.base import Advance, Tile, TileTooLargeError
from upscale.engines.torch_module import evaluate
from upscale.errors import UpscaleError
from upscale.images.pixels import Pixels
from upscale.networks import Network
from upscale.networks.operations import Weights
from upscale.resources import usable_memory

_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_MAPS_ALIVE = 4  # of the largest size, at the peak of a pass
_LARGEST_SIDE = 1024  # larger tiles gain nothing, and delay the encoder's start


def gpu_devices() -> list[str]:
    found = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return [*found, "mps"] if torch.backends.mps.is_available() else found


def require_device(name: str) -> None:
    present = ["cpu", *gpu_devices()]
    if name not in present and f"{name}:0" not in present:
        build = f"torch {torch.__version__} finds only {', '.join(present)}"
        raise UpscaleError(
            f"the device {name} is not available: {build}; use --device {present[-1]}"
        )


class TorchEngine:
    frees_the_cpu = True

    def __init__(self, weights: Weights, device: str, precision: str) -> None:
        self._device, self._type = torch.device(device), _TYPES[precision]
        self._weights = {
            name: torch.tensor(array, device=device) for name, array in weights.items()
        }

    def tile_shape(self, network: Network) -> tuple[int, int]:
        free = (
            torch.cuda.mem_get_info(self._device)[0]
            if self._device.type == "cuda"
            else usable_memory()
        )
        largest = max(node.channels * node.scale**2 for node in network.nodes) * self._type.itemsize
        side = math.isqrt(free // 2 // (largest * _MAPS_ALIVE)) - 2 * network.reach
        side = min(max(side, 32), _LARGEST_SIDE)
        return side, side

    def run(self, network: Network, tile: Tile, advance: Advance) -> None:
        half = self._type != torch.float32
        try:
            # Autocast leaves the global skip in fp32. cuDNN would turn fp32 itself into TF32.
            with (
                torch.inference_mode(),
                torch.autocast(self._device.type, self._type if half else None, enabled=half),
                torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
            ):
                gains = {
                    name: torch.tensor(gain, device=self._device)
                    for name, gain in tile.gains.items()
                }
                result = evaluate(
                    network, self._weights, *map(self._upload, tile.inputs), gains=gains
                )
                self._download(tile.keep.of(result[0], network.scale), tile.out)
        except RuntimeError as error:
            # Only CUDA has a class for this; the other devices say it in words.
            if "out of memory" in str(error) or "can't allocate memory" in str(error):
                raise TileTooLargeError from error
            raise
        advance(1)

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
