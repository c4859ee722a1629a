"""An `.onnx` file, through ONNX Runtime. It must take and give N×C×H×W pictures in 0..1."""

from pathlib import Path
from typing import Any

import numpy as np

from upscale.engines.choice import Compute
from upscale.predictors.base import Variant
from upscale.predictors.black_box import BlackBox, Needs, Planes
from upscale.system.errors import UpscaleError, UsageError, extra_module

_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
_MULTIPLES = (1, 2, 4, 8, 16, 32, 64)
_PROBE_SIDE = 31
_ONLY_FATAL = 4  # of ONNX Runtime's log levels


def open_file(path: Path, scale: float | None) -> Variant | None:
    if path.suffix.lower() != ".onnx":
        return None
    needs = _needs(_Session(path, Compute("cpu", threads=1)))
    macs = path.stat().st_size // 4  # near enough to plan by: a weight serves each pixel once

    def predictor(compute: Compute, detail: float | None) -> BlackBox:
        return BlackBox("onnx", needs, macs, _Session(path, compute), compute.tile)

    facts = {"family": "ONNX", "scale": needs.scale, "runs on": "ONNX Runtime"}
    return Variant(needs.contract(macs), predictor, facts)


class _Session:
    def __init__(self, path: Path, compute: Compute) -> None:
        runtime = extra_module("onnxruntime", "onnx", "an .onnx model")
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = compute.threads, _ONLY_FATAL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        providers = _providers(runtime, compute.device)
        try:
            self._session = runtime.InferenceSession(path, options, providers)
        except Exception as error:  # its classes have no common base
            raise UpscaleError("damaged, or not a model that ONNX Runtime can run") from error
        self.input, *others = self._session.get_inputs() or [None]
        if others or not self.input or len(self.input.shape) != 4 or self.input.type not in _TYPES:
            raise UpscaleError("not a model for enlarging or cleaning: it must take one picture")

    def __call__(self, planes: Planes) -> Planes:
        small: Planes = planes[None].astype(_TYPES[self.input.type], copy=False)
        large: Planes = self._session.run(None, {self.input.name: small})[0][0].astype(np.float32)
        return large


def _providers(runtime: Any, device: str) -> list[Any]:
    kind, _, index = device.partition(":")
    name = {"cpu": "CPU", "cuda": "CUDA", "mps": "CoreML"}[kind] + "ExecutionProvider"
    if name not in runtime.get_available_providers():
        raise UsageError(f"this ONNX Runtime cannot use {device}; use --device cpu")
    return [(name, {"device_id": index} if index else {})]


def _needs(session: _Session) -> Needs:
    """A file states neither its scale nor the sizes that it takes, so we try it on a small tile."""
    _, channels, height, width = session.input.shape
    channels = channels if isinstance(channels, int) else 3
    fixed = (height, width) if isinstance(height, int) and isinstance(width, int) else None
    for multiple in _MULTIPLES if channels in (1, 3, 4) else ():
        # An odd number of multiples, so that success shows that no larger one is needed.
        side = (_PROBE_SIDE // multiple | 1) * multiple
        tall, wide = fixed or (side, side + 2 * multiple)
        try:
            large = session(np.full((channels, tall, wide), 0.5, np.float32))
        except Exception:  # not a size that it takes
            continue
        scale = large.shape[-1] // wide
        if scale and large.shape == (channels, tall * scale, wide * scale):
            if not -0.5 < large.mean() < 1.5:
                raise UpscaleError("its results are not in 0..1, which upscale needs")
            return Needs(scale, channels, multiple, smallest=side, fixed=fixed)
    raise UpscaleError("not a model for enlarging or cleaning: it gives no picture of that kind")
