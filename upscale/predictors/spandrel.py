"""Any picture model that spandrel knows, in torch, on the CPU or a GPU."""

import copy
import threading
from pathlib import Path
from typing import Any

from upscale.engines.choice import Compute
from upscale.predictors.base import Variant
from upscale.predictors.black_box import BlackBox, Needs, Planes
from upscale.system.errors import UpscaleError, UsageError, extra_module
from upscale.weights.checkpoint import SUFFIXES, torch_tensors

LAST_RESORT = True  # it also knows the compact networks, which our own engine runs faster
_PURPOSES = {"FaceSR": "aligned faces", "Inpainting": "filling in holes"}


def open_file(path: Path, scale: float | None) -> Variant | None:
    if path.suffix.lower() not in SUFFIXES:
        return None
    model = _loaded(path)
    sizes = model.size_requirements
    needs = Needs(model.scale, model.input_channels, sizes.multiple_of, sizes.minimum, sizes.square)
    parameters = sum(tensor.numel() for tensor in model.model.parameters())
    macs = parameters  # near enough to plan by: most weights serve each input pixel once

    def predictor(compute: Compute, detail: float | None) -> BlackBox:
        return BlackBox("spandrel", needs, macs, _Runner(model, compute), compute.tile)

    facts = {"family": model.architecture.name, "scale": model.scale, "runs on": "spandrel"}
    return Variant(needs.contract(macs), predictor, facts, parameters)


def _loaded(path: Path) -> Any:
    """From the tensors alone: spandrel's own reader would run the code in a TorchScript file."""
    purpose = "a model that is not an SCNet, an SCFFN or a compact network"
    spandrel, tensors = extra_module("spandrel", "spandrel", purpose), torch_tensors(path)
    try:
        model = spandrel.ModelLoader().load_from_state_dict(tensors)
    except spandrel.UnsupportedModelError:
        raise UpscaleError("not a picture model that upscale or spandrel knows") from None
    except Exception as error:  # each architecture's loader fails in its own way
        raise UpscaleError("damaged: its tensors do not fit the network that they name") from error
    if model.purpose in _PURPOSES:
        raise UpscaleError(f"a model for {_PURPOSES[model.purpose]}, not for enlarging or cleaning")
    if model.input_channels != model.output_channels or model.input_channels not in (1, 3, 4):
        raise UpscaleError(
            f"a model from {model.input_channels} channels to {model.output_channels}, "
            "not for enlarging or cleaning"
        )
    return model


class _Runner:
    """One call at a time, since some models keep a tile's masks in themselves."""

    def __init__(self, model: Any, compute: Compute) -> None:
        import torch

        from upscale.engines.torch_engine import APPLE_LOCK

        types = {"fp32": torch.float32}
        types |= {"fp16": torch.float16} if model.supports_half else {}
        types |= {"bf16": torch.bfloat16} if model.supports_bfloat16 else {}
        precision = "fp32" if compute.precision == "auto" else compute.precision
        if precision not in types:
            raise UsageError(f"{model.architecture.name} cannot run in {precision}; use fp32")
        self._threads = compute.threads or 1
        self._lock = APPLE_LOCK if compute.device == "mps" else threading.Lock()
        with self._lock:
            self._model = copy.deepcopy(model).to(compute.device, types[precision]).eval()

    def __call__(self, planes: Planes) -> Planes:
        import torch

        from upscale.engines.torch_engine import is_out_of_memory

        torch.set_num_threads(self._threads)
        try:
            with self._lock, torch.inference_mode():
                small = torch.from_numpy(planes)[None].to(self._model.device, self._model.dtype)
                large: Planes = self._model(small)[0].float().cpu().numpy()
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise MemoryError from error
            raise
        return large
