"""Where the CPU engine's time goes: each kind of layer, against the multiply-adds that it does.

python benchmarks/layers.py scnet-real -s 4
"""

import argparse
import ctypes
import time
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from peak import peak_gflops
from PIL import Image

from upscale.engines.cpu import layout
from upscale.engines.cpu.emit import INT, Code
from upscale.engines.cpu.engine import CpuEngine
from upscale.engines.cpu.jit import address_of, machine_code
from upscale.engines.cpu.numbers import BY_NAME, fastest_format
from upscale.engines.cpu.record import ARGUMENTS
from upscale.engines.cpu.target import held_to_avx2, host_target
from upscale.pipeline.tiling import tiled
from upscale.predictors.graph import GraphPredictor
from upscale.predictors.models import open_model

SAMPLE = Path(__file__).parents[1] / "samples" / "astronaut.png"
TURNS = 5


@dataclass(frozen=True)
class Counted:
    """Calls a kernel, and adds its ticks to a counter."""

    kernel: int
    counter: int

    def emit(self, target):
        code = Code(ARGUMENTS)
        before = code.intrinsic("llvm.readcyclecounter", INT)
        code.value(self.kernel).call(*code.arguments)
        ticks, counter = code.intrinsic("llvm.readcyclecounter", INT) - before, self.counter
        code.value(counter).store(code.value(counter).load() + ticks)
        return code.finish()


def ticks_per_second(target):
    counter, sleep = ctypes.c_int64(), ctypes.cast(ctypes.CDLL(None).usleep, ctypes.c_void_p).value
    counted = machine_code(Counted(sleep, ctypes.addressof(counter)), target)
    started = time.perf_counter()
    ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(counted)(100_000, 0)
    return counter.value / (time.perf_counter() - started)


def name_of(step, method):
    if step.depthwise:
        return f"Blend of {step.channels}"
    kind = type(method.transform).__name__ if method.transform else "Plain"
    extras = " × gain" * bool(step.times) + " + residual" * bool(step.plus)
    return f"{kind} {step.matrix.shape[1]} → {step.channels}{extras}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("-s", "--scale", type=int, default=4)
    parser.add_argument("--size", default="320x180")
    parser.add_argument("--precision", choices=["auto", *BY_NAME], default="auto")
    parser.add_argument("--avx2", action="store_true")
    args = parser.parse_args()
    target = held_to_avx2(host_target()) if args.avx2 else host_target()
    numbers = BY_NAME.get(args.precision, fastest_format(target))
    checkpoint = open_model(args.model).stored("time")[args.scale].load()
    width, height = size = tuple(map(int, args.size.split("x")))
    picture, pixels = np.asarray(Image.open(SAMPLE).resize(size)), width * height

    def predictor(engine):
        return GraphPredictor(checkpoint.architecture.network, checkpoint.weights, engine)

    engine = CpuEngine(checkpoint.weights, 1, numbers, target)
    run = predictor(engine)
    list(tiled(run, picture, np.uint8))
    ticks, steps, work = defaultdict(ctypes.c_int64), defaultdict(int), defaultdict(float)
    for program in engine.programs:
        for index, (step, use) in enumerate(program.usage.items()):
            if kernel := int(program.records["kernel"][index]):
                name = name_of(step, use.method)
                counted = Counted(kernel, ctypes.addressof(ticks[name]))
                program.records["kernel"][index] = machine_code(counted, target)
                steps[name] += 1
                work[name] += program.work[index]

    @cache
    def counted_copy(kernel, target):
        name = f"{'Load' if kernel.inward else 'Store'} of {kernel.channels}"
        return machine_code(
            Counted(address_of(kernel, target), ctypes.addressof(ticks[name])), target
        )

    layout.address_of = counted_copy  # these kernels are chosen for each tile
    list(tiled(run, picture[:8, :8], np.uint8))  # so that the next size is laid out anew
    turns, tick = [], 1 / ticks_per_second(target)
    for _ in range(TURNS):
        for counter in ticks.values():
            counter.value = 0
        started = time.perf_counter()
        list(tiled(run, picture, np.uint8))
        seconds = time.perf_counter() - started
        turns.append((seconds, {name: counter.value * tick for name, counter in ticks.items()}))
    seconds, by_name = min(turns, key=lambda turn: turn[0])
    peak = peak_gflops(target, 1, numbers) * 1e9 / 2
    print(f"{target.cpu}, one thread, peak {peak / 1e9:.0f} G multiply-adds a second\n")
    print("| Layer | Steps | Multiply-adds a pixel | ns a pixel | Share of the peak |")
    print("| --- | ---: | ---: | ---: | ---: |")
    by_name |= {"Addresses and Python": seconds - sum(by_name.values()), "All": seconds}
    work["All"], steps["All"] = sum(work.values()), sum(steps.values())
    for name, own in by_name.items():
        share = work[name] * pixels / own / peak
        counts = f"{steps[name]} | {work[name]:,.0f}"
        print(f"| {name} | {counts} | {own / pixels * 1e9:.1f} | {share:.0%} |")


if __name__ == "__main__":
    main()
