"""Train every bundled checkpoint within a time budget, and bundle those that came out better.

    python scripts/train_family.py TILES... VALIDATION --minutes 600 --workers 2

Run it again with the same arguments to go on after a stop. docs/training.md has the details.
"""

import argparse
import json
import math
import multiprocessing
import os
import time
import zlib
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from bundle import Bundle

from upscale.engines.choice import resolve_device
from upscale.networks import PRESETS
from upscale.networks.families.scnet import SCNet
from upscale.scoring.datasets import Dataset, find_dataset
from upscale.system.files import atomic_file
from upscale.system.resources import usable_cores
from upscale.training.growth import block_weights, with_twin
from upscale.training.loop import Run, train
from upscale.training.pictures import split
from upscale.training.pool import Mix
from upscale.training.setup import recipe_for, steps_done
from upscale.training.state import read_state, state_path
from upscale.training.validation import Validation
from upscale.weights.checkpoint import Checkpoint, read_checkpoint
from upscale.weights.manifest import SCORED_ON

SCALES = (2, 3, 4)
TURNS = {2: 1, 3: 1, 4: 2, 8: 1}  # shares of a stage's time; x4 is the most used, and the slowest
NETWORKS = PRESETS | {"scnet-photo": PRESETS["scnet-t"], "scnet-32": SCNet(4, blocks=32)}
SHIPPED = [*PRESETS, "scnet-photo"]


class Stage(NamedTuple):
    """One model at several scales, which take turns to train the same blocks."""

    name: str
    model: str
    parent: str | None  # a model
    share: float  # of the time
    rate: float
    scales: tuple[int, ...] = SCALES

    @property
    def photo(self) -> bool:
        return self.model == "scnet-photo"

    def checkpoint(self, scale: int) -> str:
        return f"{self.model}-x{scale}"


# Larger sizes grow from smaller ones. scnet-32 is only a step on the way.
STAGES = [
    Stage("scnet-t", "scnet-t", None, 42, 0.007),
    Stage("scffn", "scffn", None, 56, 0.008),
    Stage("scnet-32", "scnet-32", "scnet-t", 20, 0.005),
    Stage("scnet-b", "scnet-b", "scnet-32", 32, 0.004),
    Stage("scnet-l", "scnet-l", "scnet-32", 32, 0.002),
    Stage("scnet-photo", "scnet-photo", "scnet-t", 12, 0.004),
    Stage("scnet-t-x8", "scnet-t", "scnet-t", 4, 0.004, (8,)),
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tiles", type=Path, nargs="+", help="the folders to train on")
    parser.add_argument(
        "validation", type=Path, help="held-out pictures, which decide what is better"
    )
    parser.add_argument(
        "--minutes", type=float, required=True, help="the sum of all the stages' times"
    )
    parser.add_argument("--work", type=Path, default=Path("runs"), help="where the runs are kept")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[s.name for s in STAGES],
        metavar="STAGE",
        help="share the time among these",
    )
    parser.add_argument(
        "--improve", action="store_true", help="start each checkpoint from its bundled self"
    )
    parser.add_argument(
        "--scale", type=int, choices=SCALES, help="train this scale alone, on blocks of its own"
    )
    parser.add_argument("--rate", type=float, help="in place of each stage's own")
    parser.add_argument("--batch", type=int, help="patches in each step")
    parser.add_argument(
        "--workers", type=int, default=1, help="stages side by side; on a CPU, one for each core"
    )
    parser.add_argument(
        "--pause-after", type=float, default=math.inf, metavar="MINUTES", help="save and stop"
    )
    parser.add_argument(
        "--no-bundle", action="store_true", help="train only; a later call scores and bundles"
    )
    parser.add_argument("--mix", type=float, nargs="+", default=(), help="each folder's weight")
    parser.add_argument("--device", default="auto")
    parser.set_defaults(bundle=Bundle())
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    args.work.mkdir(parents=True, exist_ok=True)
    stages = [s for s in STAGES if not args.only or s.name in args.only]
    stages = [s for s in stages if s.model in SHIPPED or not args.improve]
    if args.scale:
        stages = [s._replace(scales=(args.scale,)) for s in stages if args.scale in s.scales]
    seconds_per_share = 60 * args.minutes / sum(stage.share for stage in stages)
    deadline = time.time() + 60 * args.pause_after
    waiting = [stage for stage in stages if not is_finished(stage, args)]
    print(
        f"{len(stages) - len(waiting)} of {len(stages)} stages are finished in {args.work}",
        flush=True,
    )
    datasets = [] if args.no_bundle else [find_dataset(name) for name in SCORED_ON]
    running: dict[Future[None], Stage] = {}
    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn")) as pool:
        while running or (waiting and time.time() < deadline):
            unfinished = {stage.name for stage in [*waiting, *running.values()]}
            ready = [stage for stage in waiting if args.improve or stage.parent not in unfinished]
            for stage in ready[: args.workers - len(running)] if time.time() < deadline else []:
                waiting.remove(stage)
                running[
                    pool.submit(train_stage, stage, stage.share * seconds_per_share, deadline, args)
                ] = stage
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                if error := future.exception():
                    print(f"{running[future].name} failed: {error}", flush=True)
                    raise error  # once the other stages have ended
                del running[future]
    for stage in stages:
        if not is_finished(stage, args):
            print(f"{stage.name} is not finished; run this again to go on")
        elif datasets and stage.model in SHIPPED:
            bundle_if_better(stage, datasets, args)


def bundle_if_better(stage: Stage, datasets: list[Dataset], args: argparse.Namespace) -> None:
    if not is_better(stage, args):
        print(f"{stage.name} is no better than the bundled one, which stays")
        return
    for name in map(stage.checkpoint, stage.scales):
        args.bundle.add(stage.model, weights_path(args, name), record_of(args, name), datasets)


def is_finished(stage: Stage, args: argparse.Namespace) -> bool:
    return all(record_path(args, stage.checkpoint(scale)).exists() for scale in stage.scales)


def weights_path(args: argparse.Namespace, name: str) -> Path:
    return args.work / f"{name}.safetensors"


def record_path(args: argparse.Namespace, name: str) -> Path:
    """Written last, so it also marks a checkpoint as finished."""
    return args.work / f"{name}.json"


def start_of(
    stage: Stage, scale: int, args: argparse.Namespace
) -> tuple[Checkpoint | None, list[str]]:
    """The weights that a checkpoint starts from, and the runs behind them."""
    if not (stage.parent or args.improve):
        return None, []
    model, scale = (stage.model, scale) if args.improve else (stage.parent, min(scale, SCALES[-1]))
    if record_path(args, name := f"{model}-x{scale}").exists():
        path, record = weights_path(args, name), record_of(args, name)
    elif entry := args.bundle.entry(model, scale):
        path, record = args.bundle.folder / entry.file, entry.training
    else:
        raise SystemExit(f"{stage.name} starts from {stage.parent}; add that to --only")
    start = read_checkpoint(path)
    if stage.model == "scnet-l" and not args.improve:
        return with_twin(start), [*record["runs"], "doubled in width by its transposed twin"]
    return start, record["runs"]


def train_stage(stage: Stage, seconds: float, deadline: float, args: argparse.Namespace) -> None:
    device, threads = resolve_device(args.device), max(usable_cores() // args.workers, 1)
    outs = [weights_path(args, stage.checkpoint(scale)) for scale in stage.scales]
    states = [read_state(state_path(out)) if state_path(out).exists() else None for out in outs]
    training, held_out = split(args.tiles, args.validation, print)
    pool = Mix(training, args.mix, steps_done(states[0]))
    runs, histories = [], []
    for scale, out, state in zip(stage.scales, outs, states, strict=True):
        start, history = start_of(stage, scale, args)
        architecture = replace(NETWORKS[stage.model], scale=scale)
        recipe = recipe_for(
            state or start,
            architecture,
            device,
            rate=args.rate or stage.rate,
            seconds=seconds * TURNS[scale] / sum(TURNS[other] for other in stage.scales),
            batch=args.batch,
            photo=stage.photo,
            mix=args.mix,
            seed=zlib.crc32(f"{out.name} {len(history)}".encode()),  # fresh batches for each run
        )
        runs.append(
            Run(
                architecture,
                recipe,
                pool,
                held_out,
                out,
                state or start,
                torch.device(device),
                threads,
                checks=2,
            )
        )
        runs[-1].share_with(runs[0], block_weights(architecture.network))
        histories.append(history)
    if train(runs, stop_if_orphaned, deadline - time.time()):
        summary = (
            f"{stage.model} at {', '.join(f'x{scale}' for scale in stage.scales)}: "
            f"{seconds:.0f} s on {device}, {sum(run.progress.steps for run in runs)} steps of "
            f"{recipe.batch} patches, {sum(run.progress.pixels for run in runs) / 1e6:.1f} M "
            f"input pixels, rate {recipe.rate:g}"
        )
        scores = [round(run.progress.psnr or 0, 4) for run in runs]
        for run, history, psnr in zip(runs, histories, scores, strict=True):
            record = {"validation_psnr": psnr, "runs": [*history, summary]}
            with atomic_file(record_path(args, run.out.stem)) as file:
                file.write(json.dumps(record).encode())
        print(f"{summary}: {scores} dB", flush=True)


def stop_if_orphaned(progress: object) -> None:
    """A worker outlives a killed script, and would share its files with the next run."""
    if not multiprocessing.parent_process().is_alive():
        os._exit(1)


def record_of(args: argparse.Namespace, name: str) -> dict[str, Any]:
    return json.loads(record_path(args, name).read_bytes())


def is_better(stage: Stage, args: argparse.Namespace) -> bool:
    """The validation tiles decide, for all the scales together, since those share their blocks."""
    device = torch.device(resolve_device(args.device))
    held_out, gain = split(args.tiles, args.validation, print)[1], 0.0
    for scale in stage.scales:
        if not (entry := args.bundle.entry(stage.model, scale)):
            return True
        # The manifest's score may be from other pictures.
        old = read_checkpoint(args.bundle.folder / entry.file)
        weights = {name: torch.tensor(array, device=device) for name, array in old.weights.items()}
        before = Validation(held_out, scale, stage.photo).psnr(
            old.architecture.network, weights, device
        )
        gain += record_of(args, stage.checkpoint(scale))["validation_psnr"] - before
    return gain > 0


if __name__ == "__main__":
    main()
