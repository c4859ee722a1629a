"""Checkpoint files: our own safetensors, and SCNet tensors in the authors' layout."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from upscale.atomic import atomic_file
from upscale.errors import UpscaleError, UsageError
from upscale.networks import Architecture, SCNet, architecture_from, record_of
from upscale.networks.operations import Weights

FORMAT_VERSION = 1
_RECORD = "upscale"  # one metadata entry, since several are written in no fixed order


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


def read_checkpoint(path: Path, scale: int | None = None, name: str | None = None) -> Checkpoint:
    """`scale` settles x2 or x3 where the tensors' shapes cannot. Errors use `name` for the path."""
    try:
        if not path.is_file():
            raise UpscaleError("no such checkpoint file")
        read = _read_safetensors if path.suffix.lower() == ".safetensors" else _read_pth
        record, weights = read(path)
        architecture = _recorded(record) if record else _inferred(weights, scale)
        _check(architecture, weights)
    except UpscaleError as error:
        raise UpscaleError(f"{name or path}: {error}") from error
    return Checkpoint(architecture, weights)


def _read_safetensors(path: Path) -> tuple[str | None, Weights]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            weights = {name: file.get_tensor(name).astype(np.float32) for name in file.keys()}  # noqa: SIM118
            return (file.metadata() or {}).get(_RECORD), weights
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise UpscaleError(f"damaged, or not fp16 or fp32 safetensors ({error})") from error


def _read_pth(path: Path) -> tuple[None, Weights]:
    import torch

    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # unpickling can raise anything
        raise UpscaleError("damaged, or not a PyTorch file of plain tensors") from error
    if isinstance(content, Mapping):
        content = content.get("params_ema", content.get("params", content))
    tensors = content.items() if isinstance(content, Mapping) else ()
    return None, {name: t.detach().float().numpy() for name, t in tensors if torch.is_tensor(t)}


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


def _inferred(weights: Weights, scale: int | None) -> Architecture:
    """The SCNet that these names and shapes belong to."""

    def count(pattern: str) -> int:
        return sum(bool(re.fullmatch(pattern, str(name))) for name in weights)

    blocks = count(r"body\.\d+\.conv1\.weight")
    shuffles, bilinears = (count(rf"upconv\d\.up_layer\.{i}\.weight") for i in (3, 4))
    if not (blocks and (shuffles or bilinears) and "conv_first.weight" in weights):
        raise UpscaleError("not an SCNet or SCFFN checkpoint; upscale runs no other network")
    channels = len(weights["conv_first.weight"])
    if shuffles + bilinears > 1:
        scale = 2 ** (shuffles + bilinears)
    elif shuffles:
        scale = math.isqrt(len(weights.get("upconv1.up_layer.3.weight", ())) // channels)
    elif scale not in (2, 3):
        raise UsageError("x2 and x3 files with the bilinear head look alike; give -s 2 or -s 3")
    return SCNet(scale, channels, blocks, "pixelshuffle" if shuffles else "bilinear")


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
