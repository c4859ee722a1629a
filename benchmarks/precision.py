"""What 16-bit arithmetic costs each bundled checkpoint in PSNR, on each benchmark set.

python benchmarks/precision.py int16
python benchmarks/precision.py fp16 --device cuda
"""

import argparse
from contextlib import nullcontext

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from upscale.engines.cpu.engine import CpuEngine
from upscale.engines.cpu.numbers import BY_NAME
from upscale.engines.torch_engine import TorchEngine
from upscale.pipeline.tiling import tiled
from upscale.predictors.graph import GraphPredictor
from upscale.predictors.models import open_model
from upscale.scoring.datasets import find_dataset
from upscale.scoring.score import Method, score
from upscale.system.resources import usable_cores
from upscale.weights.manifest import SCORED_ON, own_manifest


class WideSums(TorchDispatchMode):
    """16-bit operands and results with fp32 sums, as on a GPU. A CPU's own fp16 is very slow."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.overloadpacket not in (torch.ops.aten.linear, torch.ops.aten.conv2d):
            return function(*args, **kwargs or {})
        wide = (a.float() if isinstance(a, torch.Tensor) else a for a in args)
        return function(*wide, **kwargs or {}).to(args[0].dtype)


class WideSumsEngine(TorchEngine):
    def run(self, network, tile, advance):
        with WideSums() if self._device.type == "cpu" else nullcontext():
            super().run(network, tile, advance)


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("precision", choices=["int16", "bf16", "fp16"])
    parser.add_argument("--device", help="run torch there, in place of the CPU engine")
    parser.add_argument("--datasets", nargs="+", choices=SCORED_ON, default=SCORED_ON)
    parser.add_argument("--models", nargs="+", default=own_manifest().models)
    args = parser.parse_args()
    if args.precision == "fp16" and not args.device:
        parser.error("the CPU engine has no fp16; give --device")
    return args


def method_for(entry, args):
    weights = open_model(entry.model).stored("score")[entry.scale].load().weights
    if args.device:
        engine = WideSumsEngine(weights, args.device, args.precision)
    else:
        engine = CpuEngine(weights, usable_cores(), BY_NAME[args.precision])
    predictor = GraphPredictor(entry.architecture.network, weights, engine)
    return engine, Method(
        entry.model, entry.scale, lambda _, small: np.vstack([*tiled(predictor, small, np.uint8)])
    )


def main():
    args, worst = parse_arguments(), -np.inf
    datasets = [find_dataset(name) for name in args.datasets]
    print(f"dB lost against the manifest's fp32 scores, on {', '.join(args.datasets)}")
    for entry in own_manifest().checkpoints:
        if entry.model in args.models:
            engine, method = method_for(entry, args)
            losses = [entry.scores[d.name]["psnr"] - score(d, [method])[0].psnr for d in datasets]
            print(f"{entry.model} x{entry.scale}", *(f"{loss:+.3f}" for loss in losses), end="")
            again = getattr(engine, "overflows", 0)
            print(f", with {again} tiles done again in fp32" if again else "", flush=True)
            worst = max(worst, *losses)
    print(f"At most {worst:.3f}")


if __name__ == "__main__":
    main()
