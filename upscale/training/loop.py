"""One training run: steps on a schedule, with validation, a log and checkpoints."""

import ctypes
import json
import math
import platform
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from upscale.engines.cpu.target import host_target
from upscale.engines.torch_module import evaluate
from upscale.errors import UpscaleError
from upscale.networks import Architecture, Network
from upscale.networks.operations import MEAN_LEVEL, enlarge, image
from upscale.training.growth import carried_over, fresh_weights, uncentred_layers
from upscale.training.optimiser import Optimiser
from upscale.training.pairs import Pairs, TilePool
from upscale.training.pictures import Pictures
from upscale.training.recipe import Progress, Recipe
from upscale.training.state import State, log_path, state_path, write_state
from upscale.training.validation import Validation
from upscale.weights.checkpoint import Checkpoint, write_checkpoint

_WARM_UP_STEPS = 50
_SQUARED_FINISH = 0.25  # the last share of a run, which minimises what PSNR measures
_CHECKS = 10  # validations in a run
_SAVE_SECONDS = 20
_COLLAPSE = 3.0  # dB below bilinear, which an untrained network already matches
_FLAT = 35.0  # dB; bilinear scores more only on flat pictures, where it is no yardstick


class Run:
    """Trains `architecture` into `out`, which is written only when the run ends well."""

    def __init__(
        self,
        architecture: Architecture,
        recipe: Recipe,
        pool: TilePool,
        held_out: Pictures,
        out: Path,
        start: Checkpoint | State | None = None,
    ) -> None:
        self.architecture, self.recipe, self.out = architecture, recipe, out
        self._network, self._device = architecture.network, pool.tiles.device
        self._pairs = Pairs(pool, architecture.scale, recipe.patch, recipe.photo)
        self._validation = Validation(held_out, architecture.scale, recipe.photo)
        self._bf16 = _has_fast_bf16(self._device)
        self._uncentred = uncentred_layers(self._network)
        if isinstance(start, Checkpoint):
            initial = carried_over(start, architecture, recipe.seed)
        else:
            initial = fresh_weights(self._network, recipe.seed)
        tensors = {
            name: torch.tensor(array, device=self._device) for name, array in initial.items()
        }
        self._parameters = {
            name: t.requires_grad_() for name, t in self._recentred(tensors, +1).items()
        }
        self._optimiser = Optimiser(self._network, self._parameters)
        self._tensors = self._parameters | self._optimiser.state
        bilinear = Network(enlarge(image(), "bilinear", architecture.scale))
        self._floor = min(self._validation.psnr(bilinear, {}, self._device), _FLAT) - _COLLAPSE
        if isinstance(start, State):
            self.progress = start.progress
            for name, tensor in self._tensors.items():
                tensor.detach().copy_(start.tensors[name])
        else:
            self.progress = Progress()
            log_path(out).write_bytes(b"")

    def train(self, report: Callable[[Progress], None], pause_after: float = math.inf) -> bool:
        """Run to the end and write the weights; or, after `pause_after` seconds, return False."""
        _keep_freed_memory()
        progress = self.progress
        started = saved = last = time.monotonic()
        while (share := self.recipe.share_done(progress)) < 1:
            self._step(share)
            now = time.monotonic()
            progress.seconds += now - last
            last, new_share = now, self.recipe.share_done(progress)
            if new_share == 1:
                break
            pausing = now - started >= pause_after
            check_due = int(new_share * _CHECKS) > int(share * _CHECKS)
            if check_due:
                self._validate()
            if check_due or pausing or now - saved >= _SAVE_SECONDS:
                self._save()
                saved = now
            report(progress)
            if pausing:
                return False
        self._validate()
        self._save()
        report(progress)
        weights = {name: t.detach().cpu().numpy() for name, t in self._weights().items()}
        write_checkpoint(self.out, Checkpoint(self.architecture, weights))
        return True

    def _save(self) -> None:
        write_state(
            state_path(self.out),
            State(self.architecture, self.recipe, self.progress, self._tensors),
        )

    def _step(self, share: float) -> None:
        progress = self.progress
        random = np.random.default_rng([self.recipe.seed, progress.steps])
        small, truth = self._pairs.batch(self.recipe.batch, random)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bf16):
            error = evaluate(self._network, self._weights(), small) - truth
        if share < 1 - _SQUARED_FINISH:
            loss = error.abs().mean()
        else:  # the root for each patch, so that the busiest patches do not take over
            loss = (error.square().mean((1, 2, 3)) + 1e-8).sqrt().mean()
        gradients = torch.autograd.grad(loss, list(self._parameters.values()))
        value = loss.item()
        if not value < 1:  # an error beyond the whole range of a pixel, or NaN
            raise self._diverged()
        progress.steps += 1
        progress.pixels += small[..., 0].numel()
        progress.loss = value if progress.loss is None else 0.98 * progress.loss + 0.02 * value
        rate = self.recipe.rate * min(
            progress.steps / _WARM_UP_STEPS, 1, (1 - share) / self.recipe.decay
        )
        self._optimiser.step(
            dict(zip(self._parameters, gradients, strict=True)), rate, progress.steps
        )

    def _validate(self) -> None:
        score = self._validation.psnr(self._network, self._weights(), self._device)
        if score < self._floor:
            raise self._diverged()
        self.progress.psnr = score
        with log_path(self.out).open("a", encoding="utf-8") as log:
            log.write(f"{json.dumps(asdict(self.progress))}\n")

    def _diverged(self) -> UpscaleError:
        return UpscaleError(
            f"{self.out}: training diverged at step {self.progress.steps}, so no weights were "
            f"written; try a --rate below {self.recipe.rate:g}"
        )

    def _weights(self) -> dict[str, Tensor]:
        return self._recentred(self._parameters, -1)

    def _recentred(self, tensors: dict[str, Tensor], sign: int) -> dict[str, Tensor]:
        """Move the first bias between a checkpoint's raw input and the centred one that trains."""
        shifts = {
            name: MEAN_LEVEL * tensors[f"{name}.weight"].sum((1, 2, 3)) for name in self._uncentred
        }
        return tensors | {f"{n}.bias": tensors[f"{n}.bias"] + sign * s for n, s in shifts.items()}


def _has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and host_target().bf16_dot


def _keep_freed_memory() -> None:
    """glibc returns each step's large tensors to the system, and faulting them back dominates."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 1 << 30)
