"""Checkpoint files: our own safetensors, and other people's tensors for a network of our graph."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from upscale.networks import FAMILIES, Architecture, architecture_from, record_of
from upscale.networks.operations import Weights
from upscale.system.errors import UpscaleError
from upscale.system.files import atomic_file

FORMAT_VERSION = 1
_RECORD = "upscale"  # one metadata entry, since several are written in no fixed order
SUFFIXES = (".safetensors", ".pth", ".pt", ".ckpt")
_WRAPPERS = ("params_ema", "params", "state_dict", "model_state_dict", "model", "net")  # best first


class OtherNetworkError(UpscaleError):
    """The file is sound, but none of our families describes it."""


@dataclass(frozen=True)
class Checkpoint:
    architecture: Architecture
    weights: Weights


def blended(first: Checkpoint, second: Checkpoint, share: float) -> Checkpoint:
    """`share` of the way to `second`. It works where one was trained a little from the other."""
    weights = {
        name: (1 - share) * tensor + share * second.weights[name]
        for name, tensor in first.weights.items()
    }
    return Checkpoint(first.architecture, weights)


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    record = {"version": FORMAT_VERSION, **record_of(checkpoint.architecture)}
    halves = {
        name: tensor.astype(np.float16, order="C") for name, tensor in checkpoint.weights.items()
    }
    with atomic_file(path) as file:
        file.write(safetensors.numpy.save(halves, {_RECORD: json.dumps(record)}))


def read_checkpoint(path: Path, scale: int | None = None) -> Checkpoint:
    """As `checkpoint_in`, with errors that name the file."""
    try:
        return checkpoint_in(path, scale)
    except UpscaleError as error:
        raise UpscaleError(f"{path}: {error}") from error


def checkpoint_in(path: Path, scale: int | None) -> Checkpoint:
    """`scale` settles x2 or x3 where the tensors' shapes cannot."""
    record, weights = _numpy_tensors(path)
    architecture = _recorded(record) if record else _recognised(weights, scale)
    _check(architecture, weights)
    return Checkpoint(architecture, weights)


def torch_tensors(path: Path) -> dict[str, Any]:
    """A file's tensors by name. No code in the file is ever run."""
    import safetensors.torch
    import torch

    from upscale.weights.old_pth import read_old_pth

    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with path.open("rb") as file:
            is_zip = file.peek().startswith(b"PK")
            content = torch.load(file, "cpu", weights_only=True) if is_zip else read_old_pth(file)
    except Exception as error:  # unpickling can raise anything
        raise UpscaleError("damaged, or not a PyTorch file of plain tensors") from error
    while isinstance(content, Mapping) and (keys := [k for k in _WRAPPERS if k in content]):
        content = content[keys[0]]
    named = content.items() if isinstance(content, Mapping) else ()
    # Training on several GPUs leaves this prefix.
    return {str(name).removeprefix("module."): t for name, t in named if torch.is_tensor(t)}


def _numpy_tensors(path: Path) -> tuple[str | None, Weights]:
    """Our own files are read without torch, which takes seconds to import."""
    record = None
    if path.suffix.lower() == ".safetensors":
        try:
            with safetensors.safe_open(path, "numpy") as file:
                record, names = (file.metadata() or {}).get(_RECORD), file.keys()
                if all(file.get_slice(name).get_dtype() != "BF16" for name in names):
                    return record, {
                        name: file.get_tensor(name).astype(np.float32) for name in names
                    }
        except (safetensors.SafetensorError, TypeError, AttributeError) as error:
            raise UpscaleError("damaged, or not a safetensors file of floats") from error
    return record, {name: t.detach().float().numpy() for name, t in torch_tensors(path).items()}


def _recorded(text: str) -> Architecture:
    try:
        record = dict(json.loads(text))
        version = record.pop("version")
        if version > FORMAT_VERSION:
            raise UpscaleError(
                f"written in format {version} by a newer upscale; upgrade to open it"
            )
        return architecture_from(record)
    except (ValueError, KeyError, TypeError) as error:
        raise UpscaleError(f"its description of the network is damaged ({error})") from error


def _recognised(weights: Weights, scale: int | None) -> Architecture:
    shapes = {name: tensor.shape for name, tensor in weights.items()}
    for family in FAMILIES.values():
        if architecture := family.recognised(shapes, scale):
            return architecture
    raise OtherNetworkError("not an SCNet, an SCFFN or a compact network")


def _check(architecture: Architecture, weights: Weights) -> None:
    shapes = architecture.network.shapes
    for name, shape in shapes.items():
        if name not in weights:
            raise UpscaleError(f"incomplete checkpoint: it lacks {name}")
        if weights[name].shape != shape:
            raise UpscaleError(f"{name} has the shape {weights[name].shape} in place of {shape}")
        if not np.isfinite(weights[name]).all():
            raise UpscaleError(f"damaged checkpoint: {name} holds values that are not finite")
    if unknown := sorted(map(str, weights.keys() - shapes.keys())):
        raise UpscaleError(f"a variant that upscale does not run: it also holds {unknown[0]}")
