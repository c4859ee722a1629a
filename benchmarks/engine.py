"""Time the CPU engine beside OpenVINO, ONNX Runtime, PyTorch and ncnn, taking turns in one process.

python benchmarks/engine.py --chart docs/speed.png
"""

import argparse
import math
import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from halved import halved_onnx
from peak import peak_gflops
from PIL import Image

from upscale.engines.cpu.engine import CpuEngine
from upscale.engines.cpu.numbers import BY_NAME
from upscale.engines.cpu.target import host_target
from upscale.networks import PRESETS
from upscale.networks.families.scnet import SCNet
from upscale.networks.onnx_export import to_onnx
from upscale.networks.symmetry import is_tied
from upscale.pipeline.tiling import tiled
from upscale.predictors.graph import GraphPredictor
from upscale.predictors.models import open_model
from upscale.system.resources import usable_cores

SAMPLE = Path(__file__).parents[1] / "samples" / "astronaut.png"
TOLERANCE = {"fp32": 1e-3, "bf16": 0.1}
TWO_SESSIONS_BYTES = 1.5e9  # of one map; beyond it, two ONNX Runtime sessions exhaust the memory
SECONDS_OF_CONTEST = 2.5
CONTENDER_MARGIN = 1.3  # about what a shared host adds to one turn
SETTLE_SECONDS = 0.03  # for the last runtime's threads to stop spinning


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--models", nargs="+", default=list(PRESETS))
    parser.add_argument("--scales", nargs="+", type=int, default=[2, 3, 4])
    parser.add_argument("--sizes", nargs="+", default=["64x64", "161x97", "320x180", "640x360"])
    parser.add_argument("--precision", choices=TOLERANCE, default="fp32")
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--avx2", action="store_true", help="hold us, OpenVINO and PyTorch to AVX2")
    parser.add_argument("--untied", action="store_true", help="break the weights' ties first")
    parser.add_argument("--chart", type=Path, help="draw the results into this file")
    return parser.parse_args()


def best_times(runs):
    """Each runtime's best turn. All take two; we and the fastest rivals then go on for a while."""
    times, results = dict.fromkeys(runs, math.inf), {}

    def take_turns(names):
        for name in names:
            time.sleep(SETTLE_SECONDS)
            before = time.perf_counter()
            results[name] = runs[name]()
            times[name] = min(times[name], time.perf_counter() - before)

    take_turns([*runs] * 2)
    to_beat = min(seconds for name, seconds in times.items() if name != "upscale")
    contenders = [n for n in runs if n == "upscale" or times[n] < CONTENDER_MARGIN * to_beat]
    deadline = time.perf_counter() + SECONDS_OF_CONTEST
    while time.perf_counter() < deadline:
        take_turns(contenders)
    return times, results


def time_case(checkpoint, size, target, rivals, args):
    network, weights = checkpoint.architecture.network, checkpoint.weights
    if args.untied:
        noise = np.random.default_rng(0).normal
        weights = {
            name: (w * noise(1, 1e-4, w.shape)).astype(w.dtype) for name, w in weights.items()
        }
    picture = np.asarray(Image.open(SAMPLE).resize(size)) / np.float32(255)
    predictor = GraphPredictor(
        network, weights, CpuEngine(weights, args.threads, BY_NAME[args.precision], target)
    )
    planes = picture.transpose(2, 0, 1)[None].copy()
    forms = {"plain": to_onnx(network, weights)}
    if isinstance(checkpoint.architecture, SCNet) and is_tied(network, weights):
        forms["halved"] = halved_onnx(network, weights)
    # Eager PyTorch would not fuse the halved form's additions.
    largest = network.widest * picture[..., 0].nbytes
    takers = ["OpenVINO", "ONNX Runtime"][: 1 if largest > TWO_SESSIONS_BYTES else 2]
    runs = {"upscale": lambda: list(tiled(predictor, picture, np.float32))}
    runs |= {
        (name, form): run
        for name, make in rivals.items()
        for form, model in forms.items()
        if (form == "plain" or name in takers)
        and (run := make(model, planes, args.threads, args.precision))
    }
    times, results = best_times(runs)
    ours = np.concatenate(results.pop("upscale"))
    for name, result in results.items():
        if (gap := np.abs(result[0].transpose(1, 2, 0) - ours).max()) > TOLERANCE[args.precision]:
            sys.exit(f"{name}'s result differs from ours by {gap}")
    slowest_first = sorted(results, key=times.get, reverse=True)
    fastest = {name: times[name, form] for name, form in slowest_first}
    return {"upscale": times["upscale"]} | {
        name: fastest[name] for name in rivals if name in fastest
    }


def draw(cases, path, title):
    from matplotlib import pyplot

    groups = {}
    for (model, _, _), times in cases.items():
        groups.setdefault(model, []).append(times)
    names = [name for name in next(iter(cases.values())) if all(name in t for t in cases.values())]
    _, axes = pyplot.subplots(figsize=(8, 3.6), layout="constrained")
    for index, name in enumerate(names):
        ratios = [
            geometric_mean(t[name] / t["upscale"] for t in group) for group in groups.values()
        ]
        bars = axes.bar(np.arange(len(groups)) + 0.17 * index, ratios, 0.16, label=name)
        axes.bar_label(bars, fmt="%.1f")
    axes.set_xticks(np.arange(len(groups)) + 0.085 * (len(names) - 1), list(groups))
    axes.set(ylabel="time, relative to upscale", title=title)
    axes.margins(y=0.25)
    axes.legend(ncols=len(names), frameon=False, loc="upper center")
    pyplot.savefig(path, dpi=100)


def main():
    args, target = parse_arguments(), host_target()
    if args.avx2:
        os.environ.update(ONEDNN_MAX_CPU_ISA="AVX2", ATEN_CPU_CAPABILITY="avx2")
        target = replace(target, cpu="haswell", features="", lanes=8, registers=16, bf16_dot=False)
    from rivals import RIVALS  # only now, since they read those settings on import

    peak = peak_gflops(target, args.threads, args.precision)
    title = f"{target.cpu}, {args.threads} threads, {args.precision}, peak {peak:.0f} GFLOP/s"
    print(
        f"{title}\n\n| Model | Input | upscale, ms | Nominal GFLOP/s | {' | '.join(RIVALS)} | Lead "
        "|"
    )
    print("| --- | --- |" + " ---: |" * (len(RIVALS) + 3))
    cases, leads = {}, []
    for model in args.models:
        for scale in args.scales:
            if not (stored := open_model(model).stored("time").get(scale)):
                continue
            checkpoint = stored.load()
            for text in args.sizes:
                width, height = size = tuple(map(int, text.split("x")))
                times = cases[model, scale, size] = time_case(
                    checkpoint, size, target, RIVALS, args
                )
                ours = times["upscale"]
                leads.append(min(times[name] for name in RIVALS if name in times) / ours)
                gflops = 2 * checkpoint.architecture.network.macs * width * height / ours / 1e9
                theirs = " | ".join(
                    f"{times[name] * 1e3:,.0f}" if name in times else "-" for name in RIVALS
                )
                label = f"{Path(model).stem} x{scale}"
                row = f"{label} | {width}×{height} | {ours * 1e3:,.0f} | {gflops:.0f}"
                print(f"| {row} | {theirs} | {leads[-1]:.2f}x |", flush=True)
    print(
        f"\nLead over the fastest rival: geometric mean {geometric_mean(leads):.2f}x, least "
        f"{min(leads):.2f}x"
    )
    if args.chart:
        draw(cases, args.chart, title)


if __name__ == "__main__":
    main()
