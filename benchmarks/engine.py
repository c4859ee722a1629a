"""Time the CPU engine beside OpenVINO, ONNX Runtime, PyTorch and ncnn, taking turns in one process.

python benchmarks/engine.py --chart docs/speed.png
"""

import argparse
import math
import os
import sys
import time
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from halved import halved_onnx
from PIL import Image

from upscale.engines.cpu.engine import CpuEngine
from upscale.engines.cpu.numbers import BY_NAME, fastest_format
from upscale.engines.cpu.target import held_to_avx2, host_target
from upscale.networks import PRESETS
from upscale.networks.families.scnet import SCNet
from upscale.networks.onnx_export import to_onnx
from upscale.networks.symmetry import is_tied
from upscale.pipeline.tiling import tiled
from upscale.predictors.graph import GraphPredictor
from upscale.predictors.models import open_model
from upscale.system.resources import usable_cores

SAMPLE = Path(__file__).parents[1] / "samples" / "astronaut.png"
US = "upscale"
TOLERANCE = {"fp32": 0.02, "bf16": 0.1}  # of a rival's result against ours, by its precision
SECONDS_OF_CONTEST = 1.0
CONTENDER_MARGIN = 1.3  # about what a shared host adds to one turn
HEATS = 2  # the first sizes, at which every rival runs
QUALIFYING_MARGIN = 1.5  # a rival that is this far behind in every heat runs no larger size
SHORTEST_TURN = 0.025  # seconds; a quick one runs again, with its caches warm
SETTLE_SECONDS = 0.02  # for the last runtime's threads to stop spinning


class Rival(NamedTuple):
    runtime: str
    precision: str
    form: str


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--models", nargs="+", default=["scnet-real", *PRESETS])
    parser.add_argument("--scales", nargs="+", type=int, default=[2, 3, 4])
    parser.add_argument("--sizes", nargs="+", default=["64x64", "161x97", "320x180", "640x360"])
    parser.add_argument("--precision", choices=["auto", *BY_NAME], default="auto", help="ours")
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--avx2", action="store_true", help="hold all that can be held to AVX2")
    parser.add_argument("--untied", action="store_true", help="break the weights' ties first")
    parser.add_argument("--chart", type=Path, help="draw the results into this file")
    return parser.parse_args()


def best_times(runs):
    """Each one's best run. All take two turns; we and the fastest rivals then go on."""
    times, results = dict.fromkeys(runs, math.inf), {}

    def take_turns(names):
        for name in names:
            time.sleep(SETTLE_SECONDS)
            end = time.perf_counter() + SHORTEST_TURN
            while (before := time.perf_counter()) < end:
                results[name] = runs[name]()
                times[name] = min(times[name], time.perf_counter() - before)

    take_turns([*runs] * 2)
    contenders = [US, *within(CONTENDER_MARGIN, times)]
    deadline = time.perf_counter() + SECONDS_OF_CONTEST
    while time.perf_counter() < deadline:
        take_turns(contenders)
    return times, results


def within(margin, times):
    """The rivals that took less than `margin` times as long as the fastest."""
    rivals = {name: seconds for name, seconds in times.items() if name != US}
    return [name for name, seconds in rivals.items() if seconds < margin * min(rivals.values())]


def time_model(checkpoint, target, runtimes, args):
    """For each size, our time and each rival's."""
    network, weights = checkpoint.architecture.network, checkpoint.weights
    if args.untied:
        noise = np.random.default_rng(0).normal
        weights = {
            name: (w * noise(1, 1e-4, w.shape)).astype(w.dtype) for name, w in weights.items()
        }
    numbers = BY_NAME.get(args.precision, fastest_format(target))
    predictor = GraphPredictor(network, weights, CpuEngine(weights, args.threads, numbers, target))
    forms = {"plain": to_onnx(network, weights)}
    if isinstance(checkpoint.architecture, SCNet) and is_tied(network, weights):
        forms["halved"] = halved_onnx(network, weights)
    precisions = ["fp32", "bf16"] if target.bf16_dot else ["fp32"]
    everyone = [Rival(*choice) for choice in product(runtimes, precisions, forms)]
    # Eager PyTorch would not fuse the halved form's additions.
    everyone = [rival for rival in everyone if rival[::2] != ("PyTorch", "halved")]
    qualified = []
    for number, text in enumerate(args.sizes):
        size = tuple(map(int, text.split("x")))
        picture = np.asarray(Image.open(SAMPLE).resize(size))
        planes = (picture / np.float32(255)).transpose(2, 0, 1)[None].copy()
        runs = {US: lambda picture=picture: list(tiled(predictor, picture, np.uint8))}
        for rival in everyone if number < HEATS else dict.fromkeys(qualified):
            make = runtimes[rival.runtime]
            if run := make(forms[rival.form], planes, args.threads, rival.precision):
                runs[rival] = run
        times, results = best_times(runs)
        ours = np.concatenate(results.pop(US)) / np.float32(255)
        for rival, result in results.items():
            gap = np.abs(result[0].transpose(1, 2, 0).clip(0, 1) - ours).max()
            if not gap <= TOLERANCE["bf16" if args.precision == "bf16" else rival.precision]:
                sys.exit(f"the result of {' '.join(rival)} differs from ours by {gap}")
        qualified += within(QUALIFYING_MARGIN, times)
        del runs, results  # before the next size's are made
        yield size, times


def fastest(times, runtime=None):
    """The rival that took the least time, of one runtime or of all. None, if none ran."""
    rivals = [rival for rival in times if rival != US and runtime in (None, rival.runtime)]
    return min(rivals, key=times.get, default=None)


def lead(times, runtime=None):
    return times[fastest(times, runtime)] / times[US]


def draw(cases, path, title):
    from matplotlib import pyplot

    models, _, sizes = (list(dict.fromkeys(column)) for column in zip(*cases, strict=True))
    _, axes = pyplot.subplots(figsize=(8, 3.6), layout="constrained")
    width = 0.85 / len(sizes)
    for index, size in enumerate(sizes):
        leads = [
            geometric_mean(lead(times) for case, times in cases.items() if case[::2] == (m, size))
            for m in models
        ]
        places = np.arange(len(models)) + width * index
        bars = axes.bar(places, leads, 0.94 * width, label="{}×{}".format(*size))
        axes.bar_label(bars, fmt="%.1f")
    axes.set_xticks(np.arange(len(models)) + width * (len(sizes) - 1) / 2, models)
    axes.set(ylabel="times as fast as the fastest rival", title=title)
    axes.margins(y=0.25)
    axes.legend(ncols=len(sizes), frameon=False, loc="upper center")
    pyplot.savefig(path, dpi=100)


def print_row(label, size, times, runtimes):
    cells = [label, "{}×{}".format(*size), f"{times[US] * 1e3:,.1f}"]
    for runtime in runtimes:
        rival = fastest(times, runtime)
        cells.append(f"{times[rival] * 1e3:,.1f} {rival.precision} {rival.form}" if rival else "-")
    print(f"| {' | '.join(cells)} | {lead(times):.2f}x |", flush=True)


def print_summary(cases, runtimes):
    leads = [lead(times) for times in cases.values()]
    print(f"\nLead over the fastest rival: geometric mean {geometric_mean(leads):.2f}x, ", end="")
    print(f"least {min(leads):.2f}x, most {max(leads):.2f}x")
    heats = list(dict.fromkeys(size for _, _, size in cases))[:HEATS]
    for runtime in runtimes:
        ran = [t for case, t in cases.items() if case[2] in heats and fastest(t, runtime)]
        if ran:
            mean = geometric_mean(lead(times, runtime) for times in ran)
            print(f"Over {runtime}, at the sizes that every rival runs: {mean:.2f}x")


def main():
    args, target = parse_arguments(), host_target()
    if args.avx2:
        os.environ.update(ONEDNN_MAX_CPU_ISA="AVX2", ATEN_CPU_CAPABILITY="avx2")
        target = held_to_avx2(target)
    from rivals import CANNOT_BE_HELD, RIVALS  # only now, since they read those settings on import

    held_back = args.avx2 and host_target().lanes > target.lanes
    runtimes = {n: make for n, make in RIVALS.items() if not (held_back and n in CANNOT_BE_HELD)}
    title = f"{host_target().cpu}{' held to AVX2' * held_back}, {args.threads} threads"
    print(f"{title}\n\n| Model | Input | upscale, ms | {' | '.join(runtimes)} | Lead |")
    print("| --- | --- |" + " ---: |" * (len(runtimes) + 2))
    cases = {}
    for model, scale in product(args.models, args.scales):
        if stored := open_model(model).stored("time").get(scale):
            for size, times in time_model(stored.load(), target, runtimes, args):
                cases[Path(model).stem, scale, size] = times
                print_row(f"{Path(model).stem} x{scale}", size, times, runtimes)
    print_summary(cases, runtimes)
    if args.chart:
        draw(cases, args.chart, title)


if __name__ == "__main__":
    main()
