"""Score models on the files that people really have, by PSNR and by three perceptual distances.

python benchmarks/everyday.py everyday/ bicubic scnet-real scnet-real@1 peers/

The first folder holds a data set for each case, with its own inputs in LR/X4/. A model is whatever
`-m` takes, with a detail after `@`, or a folder of .pth files. perceptual.py says what to install.
"""

import argparse
import re
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from perceptual import Distances

from upscale import Upscaler
from upscale.scoring.datasets import find_dataset
from upscale.scoring.metrics import luma, psnr
from upscale.scoring.score import model_method, pairs_of

DIGITS = {"PSNR": 2, "LPIPS": 3, "DISTS": 3, "ResNet": 3}


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--scale", "-s", type=int, default=4)
    parser.add_argument("--precision", default="fp32")
    return parser.parse_args()


def methods_of(word, args):
    if Path(word).is_dir():
        return [m for path in sorted(Path(word).glob("*.pth")) for m in methods_of(str(path), args)]
    name, detail = re.fullmatch(r"(.*?)(?:@([\d.]+))?", word).groups()
    upscaler = Upscaler(name, args.scale, detail=detail and float(detail), precision=args.precision)
    return [model_method(upscaler, f" --detail {detail}" if detail else "")]


def measure(cases, methods, scale):
    """For each method, metric and case: the figure of each picture."""
    distances, figures = Distances(), defaultdict(list)
    for case in cases:
        for name, by_scale in pairs_of(case, [scale]):
            small, truth = by_scale[scale]
            wanted = distances.maps(truth)
            for method in methods:
                large = method.enlarge(name, small)
                found = distances.between(distances.maps(large), wanted)
                found["PSNR"] = psnr(luma(large, scale), luma(truth, scale))
                for metric, figure in found.items():
                    figures[method.name, metric, case.name].append(figure)
    return figures


def print_table(corner, columns, rows):
    print(f"\n| {corner} | {' | '.join(columns)} |\n| --- |{' ---: |' * len(columns)}")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


def main():
    args = parse_arguments()
    cases = [find_dataset(str(path)) for path in sorted(args.cases.iterdir()) if path.is_dir()]
    methods = [method for word in args.models for method in methods_of(word, args)]
    figures = measure(cases, methods, args.scale)

    def cell(method, metric, some_cases):
        mean = fmean(fmean(figures[method.name, metric, case.name]) for case in some_cases)
        return f"{mean:.{DIGITS[metric]}f}"

    means = {m.name: [cell(m, metric, cases) for metric in DIGITS] for m in methods}
    print_table(f"Mean of the cases, x{args.scale}", DIGITS, means)
    for metric in ("PSNR", "LPIPS"):
        by_case = {m.name: [cell(m, metric, [case]) for case in cases] for m in methods}
        print_table(metric, [case.name for case in cases], by_case)


if __name__ == "__main__":
    main()
