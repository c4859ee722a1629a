"""Train every bundled checkpoint within a time budget, and bundle those that came out better.

    python scripts/train_family.py TILES VALIDATION --minutes 600 --workers 2

Run it again with the same arguments to go on after a stop. docs/training.md has the details.
"""

import argparse
import json
import math
import multiprocessing
import time
import zlib
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from upscale.atomic import atomic_file
from upscale.engines.devices import resolve_device
from upscale.networks import PRESETS, Architecture
from upscale.resources import usable_cores
from upscale.scoring.datasets import Dataset, find_dataset
from upscale.scoring.score import model_method, score
from upscale.training.loop import Run
from upscale.training.pairs import TilePool
from upscale.training.pictures import Pictures, split
from upscale.training.recipe import Recipe
from upscale.training.state import read_state, state_path
from upscale.upscaler import Upscaler
from upscale.weights.checkpoint import read_checkpoint
from upscale.weights.manifest import BUNDLED, FILE_NAME, Entry, entry_for, read_manifest

MANIFEST = Path(__file__).parents[1] / FILE_NAME
SCORED_ON = ("Set5", "Set14", "B100")


class Stage(NamedTuple):
    model: str
    scale: int
    parent: str | None
    share: float  # of the time
    rate: float
    direct: bool = False  # under the cheap stand-in head, so never bundled

    @property
    def name(self) -> str:
        return f"{self.model}-x{self.scale}{'-direct' * self.direct}"

    @property
    def photo(self) -> bool:
        return self.model == "scnet-photo"

    @property
    def architecture(self) -> Architecture:
        preset = replace(PRESETS["scnet-t" if self.photo else self.model], scale=self.scale)
        return replace(preset, head="direct") if self.direct else preset


# Blocks train under a cheap head first. Other scales, and then larger sizes, grow from the result.
STAGES = [
    Stage("scnet-t", 4, None, 27, 0.007, direct=True),
    Stage("scffn", 4, None, 17, 0.007, direct=True),
    Stage("scnet-t", 4, "scnet-t-x4-direct", 11, 0.003),
    Stage("scffn", 4, "scffn-x4-direct", 7.5, 0.003),
    Stage("scffn", 2, "scffn-x4", 3.5, 0.003),
    Stage("scffn", 3, "scffn-x4", 4, 0.003),
    Stage("scnet-t", 2, "scnet-t-x4-direct", 7, 0.003),
    Stage("scnet-photo", 4, "scnet-t-x4", 16, 0.003),
    Stage("scnet-photo", 2, "scnet-t-x2", 12, 0.003),
    Stage("scnet-t", 3, "scnet-t-x2", 10, 0.003),
    Stage("scnet-l", 4, "scnet-t-x4", 17, 0.001),
    Stage("scnet-photo", 3, "scnet-t-x3", 7, 0.003),
    Stage("scnet-t", 8, "scnet-t-x4", 4, 0.002),
    Stage("scnet-l", 2, "scnet-t-x2", 8, 0.001),
    Stage("scnet-l", 3, "scnet-t-x3", 8, 0.001),
    Stage("scnet-b", 4, "scnet-t-x4", 8, 0.001),
    Stage("scnet-b", 2, "scnet-t-x2", 5, 0.001),
    Stage("scnet-b", 3, "scnet-t-x3", 5, 0.001),
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tiles", type=Path, help="the pictures to train on")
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
    parser.add_argument("--rate", type=float, help="in place of each stage's own")
    parser.add_argument(
        "--workers", type=int, default=1, help="stages side by side; on a CPU, one for each core"
    )
    parser.add_argument(
        "--pause-after", type=float, default=math.inf, metavar="MINUTES", help="save and stop"
    )
    parser.add_argument(
        "--no-bundle", action="store_true", help="train only; a later call scores and bundles"
    )
    parser.add_argument("--device", default="auto")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    args.work.mkdir(parents=True, exist_ok=True)
    stages = [
        s
        for s in STAGES
        if (not args.only or s.name in args.only) and not (args.improve and s.direct)
    ]
    seconds_per_share = 60 * args.minutes / sum(stage.share for stage in stages)
    deadline = time.time() + 60 * args.pause_after
    waiting = [stage for stage in stages if not record_path(args, stage.name).exists()]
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
                    pool.submit(train, stage, stage.share * seconds_per_share, deadline, args)
                ] = stage
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                future.result()
                del running[future]
    for stage in stages:
        if not record_path(args, stage.name).exists():
            print(f"{stage.name} is not finished; run this again to go on")
        elif datasets and not stage.direct:
            bundle_if_better(stage, datasets, args)


def weights_path(args: argparse.Namespace, name: str) -> Path:
    return args.work / f"{name}.safetensors"


def record_path(args: argparse.Namespace, name: str) -> Path:
    """Written last, so it also marks a stage as finished."""
    return args.work / f"{name}.json"


def bundled(name: str) -> Entry | None:
    return next(
        (e for e in read_manifest(MANIFEST).checkpoints if e.file == f"{name}.safetensors"), None
    )


@cache
def load_pictures(tiles: Path, validation: Path, device: str) -> tuple[TilePool, Pictures]:
    training, held_out = split(tiles, validation, print)
    return TilePool(training, torch.device(device)), held_out


def train(stage: Stage, seconds: float, deadline: float, args: argparse.Namespace) -> None:
    torch.set_num_threads(max(usable_cores() // args.workers, 1))
    device, out = resolve_device(args.device), weights_path(args, stage.name)
    parent = stage.name if args.improve else stage.parent
    start, history = None, []
    if parent and record_path(args, parent).exists():
        start, history = (
            read_checkpoint(weights_path(args, parent)),
            json.loads(record_path(args, parent).read_bytes())["runs"],
        )
    elif parent:
        if not (entry := bundled(parent)):
            raise SystemExit(f"{stage.name} starts from {parent}; add that to --only")
        start, history = read_checkpoint(BUNDLED / entry.file), entry.training["runs"]
    recipe = replace(
        Recipe.suited_to(device, from_scratch=not start),
        rate=args.rate or stage.rate,
        seconds=seconds,
        photo=stage.photo,
        seed=zlib.crc32(f"{stage.name} {len(history)}".encode()),  # fresh batches for each run
    )
    state = read_state(state_path(out)) if state_path(out).exists() else None
    run = Run(
        stage.architecture,
        recipe,
        *load_pictures(args.tiles, args.validation, device),
        out,
        state or start,
    )
    if run.train(lambda progress: None, deadline - time.time()):
        done = run.progress
        summary = (
            f"{stage.name}: {done.seconds:.0f} s on {device}, {done.steps} steps of {recipe.batch} "
            "patches, "
            f"{done.pixels / 1e6:.1f} M input pixels, rate {recipe.rate:g}"
        )
        record: dict[str, Any] = {
            "validation_psnr": round(done.psnr or 0, 4),
            "runs": [*history, summary],
        }
        with atomic_file(record_path(args, stage.name)) as file:
            file.write(json.dumps(record).encode())
        print(f"{summary}: {done.psnr:.3f} dB", flush=True)


def bundle_if_better(stage: Stage, datasets: list[Dataset], args: argparse.Namespace) -> None:
    """The validation tiles decide. The benchmark sets only report."""
    path, training = (
        weights_path(args, stage.name),
        json.loads(record_path(args, stage.name).read_bytes()),
    )
    old = bundled(stage.name)
    if old and old.training["validation_psnr"] >= training["validation_psnr"]:
        return
    method = model_method(Upscaler(path, precision="fp32"))
    rows = {dataset.name: score(dataset, [method])[0] for dataset in datasets}
    scores = {
        name: {"psnr": round(row.psnr, 3), "ssim": round(row.ssim, 4)} for name, row in rows.items()
    }
    entry = replace(
        entry_for(stage.model, path, stage.architecture), scores=scores, training=training
    )
    with atomic_file(BUNDLED / entry.file) as file:
        file.write(path.read_bytes())
    manifest = read_manifest(MANIFEST)
    order = [*PRESETS, "scnet-photo"]
    entries = sorted(
        [*(e for e in manifest.checkpoints if e != old), entry],
        key=lambda e: (order.index(e.model), e.scale),
    )
    replace(manifest, checkpoints=entries).write(MANIFEST)
    print(
        f"bundled {stage.name}: {' / '.join(f'{row.psnr:.2f}' for row in rows.values())}",
        flush=True,
    )


if __name__ == "__main__":
    main()
