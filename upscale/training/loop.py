"""One training run: steps on a schedule, with validation, a log and checkpoints."""

import ctypes
import json
import math
import platform
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from upscale.engines.torch_module import evaluate
from upscale.errors import UpscaleError
from upscale.networks import Architecture, Network
from upscale.networks.operations import MEAN_LEVEL, enlarge, image
from upscale.training.growth import carried_over, fresh_weights, uncentred_layers
from upscale.training.optimiser import Optimiser
from upscale.training.pairs import Pairs, TilePool
from upscale.training.state import Progress, restore_state, state_path, write_state
from upscale.training.validation import Validation
from upscale.weights.checkpoint import Checkpoint, architecture_record, write_checkpoint

_WARM_UP_STEPS = 50
_SQUARED_FINISH = 0.25  # the last share of a run, which minimises what PSNR measures
_CHECKS = 10  # validations in a run
_SAVE_SECONDS = 60
_COLLAPSE = 3.0  # dB below bilinear, which an untrained network already matches


@dataclass(frozen=True)
class Recipe:
    """A run ends after `steps` or `seconds`, whichever comes first. None takes the default."""

    steps: int | None = None
    seconds: float | None = None
    rate: float | None = None
    batch: int | None = None
    patch: int | None = None
    decay: float = 0.5  # the last share of the run, over which the rate falls to zero
    photo: bool = False
    seed: int = 0

    def share_done(self, progress: Progress) -> float:
        by_steps = progress.steps / self.steps if self.steps else 0
        return min(1, max(by_steps, progress.seconds / self.seconds if self.seconds else 0))


class Run:
    """Trains `architecture` into `out`, which is written only when the run ends well."""

    def __init__(
        self,
        architecture: Architecture,
        recipe: Recipe,
        pool: TilePool,
        validation: Validation,
        out: Path,
        start: Checkpoint | None = None,
    ) -> None:
        self.architecture, self.recipe, self.out = architecture, recipe, out
        self.progress = Progress()
        self._validation = validation
        self._device = pool.tiles.device
        self._network = architecture.build()
        on_cpu = self._device.type == "cpu"
        self._rate = recipe.rate or (0.004 if start else 0.007)
        self._batch = recipe.batch or (12 if on_cpu else 64)
        self._pairs = Pairs(pool, architecture.scale, recipe.patch or (22 if on_cpu else 44), recipe.photo)
        self._bf16 = _has_fast_bf16(self._device)
        self._task = {**architecture_record(architecture), "degrade": "photo" if recipe.photo else "clean"}
        seed = recipe.seed
        initial = carried_over(start, architecture, seed) if start else fresh_weights(self._network, seed)
        self._uncentred = uncentred_layers(self._network)
        tensors = {name: torch.tensor(array, device=self._device) for name, array in initial.items()}
        self._parameters = {name: t.requires_grad_() for name, t in self._recentred(tensors, +1).items()}
        self._optimiser = Optimiser(self._network, self._parameters)
        bilinear = Network(enlarge(image(), "bilinear", architecture.scale))
        self._floor = validation.psnr(lambda x: evaluate(bilinear, {}, x), self._device) - _COLLAPSE

    def resume(self) -> None:
        self.progress = restore_state(state_path(self.out), self._task, self._state())

    def train(self, report: Callable[[Progress], None], pause_after: float = math.inf) -> bool:
        """Run to the end and write the weights; or, after `pause_after` seconds, return False."""
        _keep_freed_memory()
        progress = self.progress
        started = saved = last = time.monotonic()
        while (share := self.recipe.share_done(progress)) < 1:
            self._step(share)
            now = time.monotonic()
            progress.seconds += now - last
            last = now
            pausing = now - started >= pause_after
            check_due = int(self.recipe.share_done(progress) * _CHECKS) > int(share * _CHECKS)
            if check_due:
                self._validate()
            if check_due or pausing or now - saved >= _SAVE_SECONDS:
                write_state(state_path(self.out), self._task, progress, self._state())
                saved = now
            report(progress)
            if pausing:
                return False
        weights = {name: t.detach().cpu().numpy() for name, t in self._weights().items()}
        write_checkpoint(self.out, Checkpoint(self.architecture, weights))
        return True

    def _step(self, share: float) -> None:
        progress = self.progress
        random = np.random.default_rng([self.recipe.seed, progress.steps])
        small, truth = self._pairs.batch(self._batch, random)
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
        rate = self._rate * min(progress.steps / _WARM_UP_STEPS, 1, (1 - share) / self.recipe.decay)
        self._optimiser.step(dict(zip(self._parameters, gradients, strict=True)), rate, progress.steps)

    def _validate(self) -> None:
        weights = self._weights()
        score = self._validation.psnr(lambda x: evaluate(self._network, weights, x), self._device)
        if score < self._floor:
            raise self._diverged()
        self.progress.psnr = score
        with self.out.with_suffix(".log").open("a", encoding="utf-8") as log:
            print(json.dumps(asdict(self.progress)), file=log)

    def _diverged(self) -> UpscaleError:
        return UpscaleError(
            f"{self.out}: training diverged at step {self.progress.steps}, so no weights were "
            f"written; try a --rate below {self._rate:g}"
        )

    def _weights(self) -> dict[str, Tensor]:
        return self._recentred(self._parameters, -1)

    def _recentred(self, tensors: dict[str, Tensor], sign: int) -> dict[str, Tensor]:
        """Move the first bias between a checkpoint's raw input and the centred one that trains."""
        shifts = {name: MEAN_LEVEL * tensors[f"{name}.weight"].sum((1, 2, 3)) for name in self._uncentred}
        return tensors | {f"{n}.bias": tensors[f"{n}.bias"] + sign * s for n, s in shifts.items()}

    def _state(self) -> dict[str, Tensor]:
        return self._parameters | self._optimiser.state


def _has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _keep_freed_memory() -> None:
    """glibc returns each step's large tensors to the system, and faulting them back dominates."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 1 << 30)
