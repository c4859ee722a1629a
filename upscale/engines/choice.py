"""Where the work runs, on which engine, and at what precision."""

import ctypes
import os
import platform
import re
import sys
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec

from upscale.engines.base import Engine
from upscale.networks.operations import Weights
from upscale.system.errors import UsageError, suggestion, warn
from upscale.system.resources import thread_count

PRECISIONS = ("auto", "fp32", "int16", "bf16", "fp16")
ENGINES = ("auto", "fused", "triton", "torch")
# About what one core computes while torch imports and a GPU starts.
_GPU_START_MACS_PER_CORE = 5e11


@dataclass(frozen=True)
class Compute:
    """As users ask for it, so that a copy on another machine chooses for that one."""

    device: str = "auto"
    engine: str = "auto"
    precision: str = "auto"
    threads: int | None = None
    tile: int | None = None

    def resolved(self) -> "Compute":
        """For this machine. The precision may stay "auto": each predictor has its own best."""
        for kind, name, known in (
            ("precision", self.precision, PRECISIONS),
            ("engine", self.engine, ENGINES),
        ):
            if name not in known:
                raise UsageError(f"no {kind} is named '{name}'; {suggestion(name, known)}")
        if self.tile is not None and self.tile < 1:
            raise UsageError(f"the tile size must be at least 1, not {self.tile}")
        device = resolve_device("cpu" if self._leaves_no_choice else self.device)
        if device == "cpu" and self.precision == "fp16":
            raise UsageError("fp16 runs on GPUs only; on the CPU use fp32, int16 or bf16")
        if self.precision == "int16" and not _int16_runs(device, self.engine):
            raise UsageError("int16 needs the fused engine and a processor with AVX2; use auto")
        if device != "cpu" and self.engine == "fused":
            raise UsageError(f"the fused engine runs on the CPU, not on {device}")
        if self.engine == "triton" and not triton_runs(device, self.precision):
            raise UsageError("the triton engine needs Triton, a CUDA device, and fp16 or fp32")
        return replace(self, device=device, threads=thread_count(self.threads))

    def suited_to(self, macs: float) -> "Compute":
        """Keeps a job on the CPU if it would be done there before a GPU had started."""
        small = macs <= _GPU_START_MACS_PER_CORE * thread_count(self.threads)
        if small and self.device == "auto" and self.precision != "fp16":
            return replace(self, device="cpu")
        return self

    @property
    def _leaves_no_choice(self) -> bool:
        return self.device == "auto" and (self.engine == "fused" or self.precision == "int16")


def resolve_device(device: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
        raise UsageError(f"no device is named '{device}'; use auto, cpu, cuda, cuda:N or mps")
    if device == "cpu" or (device == "auto" and not _gpu_driver_present()):
        return "cpu"
    from upscale.engines.torch_engine import can_compute, gpu_devices, require_device, why_no_gpu

    if device == "auto":
        found = next(filter(can_compute, gpu_devices()), None)
        if not found:
            warn(f"the GPU is not used: {why_no_gpu()}")
        return found or "cpu"
    require_device(device)
    return device


def make_engine(weights: Weights, compute: Compute) -> Engine:
    """`compute` has been resolved."""
    precision, threads = compute.precision, compute.threads or 1
    if compute.device == "cpu" and compute.engine in ("auto", "fused"):
        from upscale.engines.cpu import numbers
        from upscale.engines.cpu.engine import CpuEngine
        from upscale.engines.cpu.target import host_target

        fastest = numbers.fastest_format(host_target())
        return CpuEngine(weights, threads, numbers.BY_NAME.get(precision, fastest))
    from upscale.engines.torch_engine import TorchEngine

    if precision == "auto":
        precision = "fp32" if compute.device == "cpu" else "fp16"
    if compute.engine == "triton" or (
        compute.engine == "auto" and triton_runs(compute.device, precision)
    ):
        from upscale.engines.triton.engine import TritonEngine

        return TritonEngine(weights, compute.device, precision)
    return TorchEngine(weights, compute.device, precision, threads)


def _int16_runs(device: str, engine: str) -> bool:
    from upscale.engines.cpu.target import host_target

    return device == "cpu" and engine in ("auto", "fused") and host_target().has_int16


def triton_runs(device: str, precision: str) -> bool:
    """Its interpreter runs on the CPU, slowly, for tests."""
    can_launch = device.startswith("cuda") or os.environ.get("TRITON_INTERPRET") == "1"
    return can_launch and precision != "bf16" and find_spec("triton") is not None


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
