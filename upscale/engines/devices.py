"""Which engine runs, where, and at what precision."""

import ctypes
import platform
import re
import sys
from functools import cache

from upscale.engines.base import Engine
from upscale.errors import UsageError, suggestion
from upscale.networks.operations import Weights

PRECISIONS = ("auto", "fp32", "bf16", "fp16")
# About what one core computes while torch imports and a GPU starts.
_GPU_START_MACS_PER_CORE = 5e11


def resolve_device(device: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
        raise UsageError(f"no device is named '{device}'; use auto, cpu, cuda, cuda:N or mps")
    if device == "cpu" or (device == "auto" and not _gpu_driver_present()):
        return "cpu"
    from upscale.engines.torch_engine import can_compute, gpu_devices, require_device

    if device == "auto":
        return next(filter(can_compute, gpu_devices()), "cpu")
    require_device(device)
    return device


def worth_a_gpu(macs: float, threads: int) -> bool:
    return macs > _GPU_START_MACS_PER_CORE * threads


def resolve_precision(precision: str, device: str) -> str:
    if precision not in PRECISIONS:
        raise UsageError(
            f"no precision is named '{precision}'; {suggestion(precision, PRECISIONS)}"
        )
    if device != "cpu":
        return "fp16" if precision == "auto" else precision
    if precision == "fp16":
        raise UsageError("fp16 runs on GPUs only; on the CPU use fp32 or bf16")
    if precision == "auto":
        from upscale.engines.cpu.target import host_target

        return "bf16" if host_target().bf16_is_faster else "fp32"
    return precision


def make_engine(weights: Weights, device: str, precision: str, threads: int) -> Engine:
    if device == "cpu":
        from upscale.engines.cpu.engine import CpuEngine

        return CpuEngine(weights, threads, bf16=precision == "bf16")
    from upscale.engines.torch_engine import TorchEngine

    return TorchEngine(weights, device, precision)


@cache
def _gpu_driver_present() -> bool:
    """A quick look that spares machines without a GPU the seconds of importing torch."""
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    for library in ("libcuda.so.1", "nvcuda.dll", "libamdhip64.so"):
        try:
            ctypes.CDLL(library)
        except OSError:
            continue
        return True
    return False
