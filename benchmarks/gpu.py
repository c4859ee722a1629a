"""Time the Triton engine beside eager torch and torch.compile, on tensors that are on the GPU.

python benchmarks/gpu.py
"""

import argparse
import time
from pathlib import Path

import torch
from torch.nn import functional

from upscale.engines.torch_engine import TorchEngine
from upscale.engines.torch_module import apply
from upscale.engines.triton.engine import TritonEngine
from upscale.networks.operations import Conv
from upscale.predictors.models import open_model

TOLERANCE = 0.02


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--models", nargs="+", default=["scnet-real", "scnet-t"])
    parser.add_argument("--size", default="1280x720")
    parser.add_argument("--turns", type=int, default=5)
    return parser.parse_args()


def traceable(network, weights):
    """The same layers without our autograd function, so that torch.compile can fuse the shift."""

    def shifted(x, node):
        edge, (_, height, width, _) = node.radius, x.shape
        x = functional.pad(x, (0, 0, edge, edge, edge, edge))
        groups = [
            x[:, edge + dy :, edge + dx :, group.start : group.stop][:, :height, :width]
            for dy, dx, group in node.taps
        ]
        y = functional.linear(
            torch.cat(groups, 3),
            weights[f"{node.name}.weight"].flatten(1),
            weights[f"{node.name}.bias"],
        )
        return y if node.slope is None else functional.leaky_relu(y, node.slope)

    number = {node: index for index, node in enumerate([*network.inputs, *network.nodes])}
    plan = [(node, [number[source] for source in node.sources]) for node in network.nodes]

    def run(picture):
        maps = [picture]
        for node, sources in plan:
            if isinstance(node, Conv) and node.size == 1 and node.radius:
                maps.append(shifted(maps[sources[0]], node))
            else:
                maps.append(
                    apply(node, [maps[i] for i in sources], weights, None).to(picture.dtype)
                )
        return maps[-1]

    return run


def best_time(run, turns):
    times = []
    for _ in range(turns):
        started = time.perf_counter()
        run()[0, 0, 0, 0].item()  # waits for the device
        times.append(time.perf_counter() - started)
    return min(times)


@torch.no_grad()
def time_model(model, args):
    found = open_model(model)
    checkpoint = found.stored("time")[found.default_scale].load()
    network, half = checkpoint.architecture.network, torch.float16
    width, height = map(int, args.size.split("x"))
    picture = 0.25 + torch.rand(1, height, width, 3, device=args.device) / 2
    ours, eager = (
        kind(checkpoint.weights, args.device, "fp16") for kind in (TritonEngine, TorchEngine)
    )
    halves = {
        n: torch.tensor(w, dtype=half, device=args.device) for n, w in checkpoint.weights.items()
    }
    compiled, small = torch.compile(traceable(network, halves), fullgraph=True), picture.half()
    runs = [
        lambda: ours.forward(network, [picture], {}, half),
        lambda: eager.forward(network, [picture], {}, half),
        lambda: compiled(small),
    ]
    results = [run().float() for run in runs]  # which also compiles them
    if ours.name != "triton" or any((r - results[0]).abs().max() > TOLERANCE for r in results):
        raise SystemExit(f"{model}: the kernel failed its check, or the results differ")
    return [best_time(run, args.turns) for run in runs]


def main():
    args = parse_arguments()
    name = torch.cuda.get_device_name(args.device) if args.device != "cpu" else "the interpreter"
    print(f"{name}, torch {torch.__version__}, fp16, {args.size}\n")
    print("| Model | Triton, ms | Eager torch | torch.compile | Lead |\n| --- |" + " ---: |" * 4)
    for model in args.models:
        times = time_model(model, args)
        cells = " | ".join(f"{1e3 * seconds:,.1f}" for seconds in times)
        print(f"| {Path(model).stem} | {cells} | {times[2] / times[0]:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
