"""The training checkpoint: all that a stopped run needs to go on."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from upscale.atomic import atomic_file
from upscale.errors import UpscaleError

FORMAT_VERSION = 1
_RECORD = "upscale-training"


@dataclass
class Progress:
    steps: int = 0
    seconds: float = 0.0
    pixels: int = 0
    loss: float | None = None
    psnr: float | None = None


def state_path(out: Path) -> Path:
    return out.with_suffix(".state")


def write_state(path: Path, task: dict[str, object], progress: Progress, tensors: dict[str, Tensor]) -> None:
    record = {"version": FORMAT_VERSION, "task": task, "progress": asdict(progress)}
    packed = {name: tensor.detach().contiguous() for name, tensor in tensors.items()}
    with atomic_file(path) as file:
        file.write(safetensors.torch.save(packed, {_RECORD: json.dumps(record)}))


def restore_state(path: Path, task: dict[str, object], tensors: dict[str, Tensor]) -> Progress:
    """Fill `tensors` from the file, which must come from a run of the same `task`."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            record = json.loads((file.metadata() or {})[_RECORD])
            if record["version"] > FORMAT_VERSION:
                raise UpscaleError(f"{path}: written by a newer upscale; upgrade to resume it")
            for key, value in record["task"].items():
                if task.get(key) != value:
                    raise UpscaleError(f"{path}: that run had {key} {value}; resume with the same options")
            for name, tensor in tensors.items():
                tensor.detach().copy_(file.get_tensor(name))
            return Progress(**record["progress"])
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise UpscaleError(f"{path}: damaged training checkpoint; start again with --overwrite") from error
