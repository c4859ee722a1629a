"""The training checkpoint: all that a stopped run needs to go on."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import safetensors
import safetensors.torch
from torch import Tensor

from upscale.networks import Architecture, architecture_from, record_of
from upscale.system.errors import UpscaleError
from upscale.system.files import atomic_file
from upscale.training.recipe import Progress, Recipe

FORMAT_VERSION = 2
_RECORD = "upscale-training"


class State(NamedTuple):
    architecture: Architecture
    recipe: Recipe
    progress: Progress
    tensors: dict[str, Tensor]  # the fp32 parameters, and the optimiser's


def state_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.state")


def log_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.log")


def write_state(path: Path, state: State) -> None:
    record = {"version": FORMAT_VERSION, "architecture": record_of(state.architecture)}
    record |= {"recipe": asdict(state.recipe), "progress": asdict(state.progress)}
    packed = {name: tensor.detach().contiguous() for name, tensor in state.tensors.items()}
    with atomic_file(path) as file:
        file.write(safetensors.torch.save(packed, {_RECORD: json.dumps(record)}))


def read_state(path: Path) -> State:
    try:
        with safetensors.safe_open(path, "pt") as file:
            record = json.loads((file.metadata() or {})[_RECORD])
            if record["version"] > FORMAT_VERSION:
                raise UpscaleError(f"{path}: written by a newer upscale; upgrade to resume it")
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        architecture = architecture_from(record["architecture"])
        return State(
            architecture, Recipe(**record["recipe"]), Progress(**record["progress"]), tensors
        )
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise UpscaleError(
            f"{path}: damaged training checkpoint; start again with --overwrite"
        ) from error
