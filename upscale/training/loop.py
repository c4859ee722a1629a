"""One training run: steps on a schedule, with validation, a log and checkpoints."""

import ctypes
import json
import math
import platform
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from upscale.networks import Architecture
from upscale.networks.operations import Multiply
from upscale.system.errors import UpscaleError
from upscale.training.batches import batches
from upscale.training.cuda.replay import Replay
from upscale.training.gradients import Gradients
from upscale.training.growth import carried_over, fresh_weights
from upscale.training.losses import Loss
from upscale.training.objective import Objective
from upscale.training.optimiser import Optimiser
from upscale.training.pairs import Pairs
from upscale.training.parameters import Parameters, joined
from upscale.training.pictures import Pictures
from upscale.training.pool import Mix
from upscale.training.recipe import Progress, Recipe
from upscale.training.state import State, log_path, state_path, write_state
from upscale.weights.checkpoint import Checkpoint, write_checkpoint

_SAVE_SECONDS = 20
_MOST_MAKERS = 6  # of batches for a GPU; more only wait for Python's lock


class Run:
    """Trains `architecture` into `out`, which is written only when the run ends well."""

    def __init__(
        self,
        architecture: Architecture,
        recipe: Recipe,
        mix: Mix,
        held_out: Pictures,
        out: Path,
        start: Checkpoint | State | None,
        device: torch.device,
        threads: int,
        checks: int = 10,
    ) -> None:
        self.architecture, self.recipe, self.out = architecture, recipe, out
        self._network, self._device = architecture.network, device
        self._gradients = Gradients(self._network, recipe.tied, device, threads)
        # A network that multiplies features overflows on contrast that it has never seen.
        squares = any(isinstance(node, Multiply) for node in self._network.nodes)
        ahead = min(threads, _MOST_MAKERS) if device.type == "cuda" else 0
        spoilers = 1 if ahead else threads
        pairs = Pairs(architecture.scale, recipe.patch, recipe.photo, squares, spoilers)
        self._objective = Objective(recipe, architecture.scale, held_out, device)
        self._checks, self._saved = checks, time.monotonic()
        if isinstance(start, Checkpoint):
            initial = carried_over(start, architecture, recipe.seed)
        else:
            initial = fresh_weights(self._network, recipe.seed)
        self._parameters = Parameters(self._network, initial, recipe.tied, device)
        self._optimiser = Optimiser(self._network, self._parameters.tensors)
        # A rehearsal compiles the kernels, which must not use up the run's time.
        small, truth = (x.to(device) / 255 for x in next(batches(mix, pairs, recipe, 0, 0)))
        with torch.cuda.device_of(small):  # Triton launches on the current device
            self._gradients(self._parameters.weights(), small, truth, self._objective.pixel_loss(0))
        self._steps: dict[Loss, Callable[..., Tensor]] = {}
        if isinstance(start, State):
            self.progress = start.progress
            for name, tensor in self._tensors.items():
                tensor.copy_(start.tensors[name])
        else:
            self.progress = Progress()
            log_path(out).write_bytes(b"")
            state_path(out).unlink(missing_ok=True)  # or resuming would go on with an older run
        self._batches = batches(mix, pairs, recipe, self.progress.steps, ahead)

    @property
    def share_done(self) -> float:
        return self.recipe.share_done(self.progress)

    def share_with(self, leader: "Run", names: Sequence[str]) -> None:
        """From now on these hidden weights, and their momenta, are the leader's own tensors."""
        for name in names:
            self._parameters.tensors[name] = leader._parameters.tensors[name]
            self._optimiser.state[f"momentum.{name}"] = leader._optimiser.state[f"momentum.{name}"]

    def advance(self) -> None:
        """Take one step, and validate or save if that is due."""
        share, started = self.share_done, time.monotonic()
        self._step(share)
        self.progress.seconds += time.monotonic() - started
        if self.share_done < 1:
            check_due = int(self.share_done * self._checks) > int(share * self._checks)
            if check_due:
                self._validate()
            if check_due or started - self._saved >= _SAVE_SECONDS:
                self.save()

    def finish(self) -> None:
        self._validate()
        self.save()
        weights = self._parameters.final_weights()
        write_checkpoint(self.out, Checkpoint(self.architecture, weights))

    def save(self) -> None:
        write_state(
            state_path(self.out),
            State(self.architecture, self.recipe, self.progress, self._tensors),
        )
        self._saved = time.monotonic()

    @property
    def _tensors(self) -> dict[str, Tensor]:
        return self._parameters.tensors | self._optimiser.state

    def _step(self, share: float) -> None:
        by_pixels, number = self._objective.pixel_loss(share), self.progress.steps + 1
        if by_pixels not in self._steps:
            step = partial(self._learn, by_pixels)
            on_cuda = self._device.type == "cuda"
            self._steps[by_pixels] = Replay(step, self._device) if on_cuda else step
        small, truth = next(self._batches)
        schedule = torch.tensor([self.recipe.rate_at(number, share), number])
        loss, length = self._steps[by_pixels](small, truth, schedule).tolist()
        overflowed = not math.isfinite(length)  # one harsh patch may; only many are divergence
        self.progress.count_step(
            small[..., 0].numel(), self._objective.worst_loss if overflowed else loss
        )
        self._stop_if_diverged()

    def _learn(self, by_pixels: Loss, small: Tensor, truth: Tensor, schedule: Tensor) -> Tensor:
        """Move the weights. It gives the loss and its gradient's length."""
        small, truth = (x.to(self._device) / 255 for x in (small, truth))
        rate, number = schedule.to(self._device)
        loss_of = self._objective.loss(by_pixels, number)
        loss, gradients = self._gradients(self._parameters.weights(), small, truth, loss_of)
        length = joined(gradients.values()).norm()
        self._optimiser.step(self._parameters.own_gradients(gradients, length), rate, number)
        return torch.stack([loss, length])

    def _validate(self) -> None:
        self.progress.psnr = self._objective.psnr(self._network, self._parameters.weights())
        self._stop_if_diverged()
        with log_path(self.out).open("a", encoding="utf-8") as log:
            log.write(f"{json.dumps(asdict(self.progress))}\n")

    def _stop_if_diverged(self) -> None:
        if self._objective.has_diverged(self.progress):
            raise UpscaleError(
                f"{self.out}: training diverged at step {self.progress.steps}, so no weights were "
                f"written; try a --rate below {self.recipe.rate:g}"
            )


def train(
    runs: Sequence[Run], report: Callable[[Progress], None], pause_after: float = math.inf
) -> bool:
    """Take turns to the end and write the weights; or, after `pause_after` s, return False."""
    _keep_freed_memory()
    deadline = time.monotonic() + pause_after
    while (run := min(runs, key=lambda run: run.share_done)).share_done < 1:
        run.advance()
        report(run.progress)
        if time.monotonic() >= deadline:
            for run in runs:
                run.save()
            return False
    for run in runs:
        run.finish()
        report(run.progress)
    return True


def _keep_freed_memory() -> None:
    """glibc returns each step's large tensors to the system, and faulting them back dominates."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 1 << 30)
