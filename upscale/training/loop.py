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

import numpy as np
import torch
from torch import Tensor

from upscale.networks import Architecture
from upscale.networks.operations import Multiply
from upscale.system.errors import UpscaleError
from upscale.training.gradients import Gradients
from upscale.training.growth import carried_over, fresh_weights
from upscale.training.objective import Objective
from upscale.training.optimiser import Optimiser
from upscale.training.pairs import Pairs
from upscale.training.parameters import Parameters
from upscale.training.pictures import Pictures
from upscale.training.pool import Mix
from upscale.training.recipe import Progress, Recipe
from upscale.training.state import State, log_path, state_path, write_state
from upscale.weights.checkpoint import Checkpoint, write_checkpoint

_SAVE_SECONDS = 20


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
        threads: int,
        checks: int = 10,
    ) -> None:
        self.architecture, self.recipe, self.out = architecture, recipe, out
        self._network, self._mix = architecture.network, mix
        self._gradients = Gradients(self._network, recipe.tied, mix.device, threads)
        # A network that multiplies features overflows on contrast that it has never seen.
        squares = any(isinstance(node, Multiply) for node in self._network.nodes)
        self._pairs = Pairs(mix, architecture.scale, recipe.patch, recipe.photo, squares, threads)
        self._objective = Objective(recipe, architecture.scale, held_out, mix.device)
        self._checks, self._saved = checks, time.monotonic()
        if isinstance(start, Checkpoint):
            initial = carried_over(start, architecture, recipe.seed)
        else:
            initial = fresh_weights(self._network, recipe.seed)
        self._parameters = Parameters(self._network, initial, recipe.tied, mix.device)
        self._optimiser = Optimiser(self._network, self._parameters.tensors)
        # A rehearsal compiles the kernels, which must not use up the run's time.
        random = np.random.default_rng(0)
        batch = mix.soon(partial(self._pairs.batch, recipe.batch, random))()
        self._gradients(self._parameters.weights(), *batch, self._objective.loss(0, random))
        if isinstance(start, State):
            self.progress = start.progress
            for name, tensor in self._tensors.items():
                tensor.copy_(start.tensors[name])
        else:
            self.progress = Progress()
            log_path(out).write_bytes(b"")
            state_path(out).unlink(missing_ok=True)  # or resuming would go on with an older run
        self._coming = self._ordered(self.progress.steps)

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

    def _ordered(self, step: int) -> Callable[[], tuple[Tensor, Tensor, np.random.Generator]]:
        """A step's batch, and the generator that goes on to its loss."""
        random = np.random.default_rng([self.recipe.seed, step])
        return self._mix.soon(lambda: (*self._pairs.batch(self.recipe.batch, random), random))

    def _step(self, share: float) -> None:
        progress = self.progress
        small, truth, random = self._coming()
        self._coming = self._ordered(progress.steps + 1)
        loss_of = self._objective.loss(share, random)
        loss, gradients = self._gradients(self._parameters.weights(), small, truth, loss_of)
        length = torch.nn.utils.get_total_norm(gradients.values()).item()
        overflowed = not math.isfinite(length)  # one harsh patch may; only many are divergence
        progress.count_step(
            small[..., 0].numel(), self._objective.worst_loss if overflowed else loss
        )
        self._stop_if_diverged()
        if length and not overflowed:
            torch._foreach_div_(list(gradients.values()), length)  # so no batch swamps the momentum
            rate = self.recipe.rate_at(progress.steps, share)
            self._optimiser.step(self._parameters.own_gradients(gradients), rate, progress.steps)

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
