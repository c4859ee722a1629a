"""Score a checkpoint, copy it into the package, and list it in the manifest.

    python scripts/bundle.py scnet-real faithful.safetensors --sharp sharp.safetensors --detail 0.7

Set5, Set14 and B100 must be where `upscale score` finds them.
"""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from upscale import Upscaler
from upscale.predictors.graph import variant_of
from upscale.predictors.models import Model
from upscale.scoring.datasets import Dataset, find_dataset
from upscale.scoring.score import model_method, score
from upscale.system.files import atomic_file, sha256_of
from upscale.weights.checkpoint import blended, read_checkpoint
from upscale.weights.manifest import (
    BUNDLED,
    FILE_NAME,
    SCORED_ON,
    Entry,
    Sharp,
    entry_for,
    read_manifest,
)
from upscale.weights.models import Stored


@dataclass(frozen=True)
class Bundle:
    folder: Path = BUNDLED
    manifest: Path = Path(__file__).parents[1] / FILE_NAME

    def entry(self, model: str, scale: int) -> Entry | None:
        listed = read_manifest(self.manifest).checkpoints
        return next((e for e in listed if (e.model, e.scale) == (model, scale)), None)

    def add(
        self,
        model: str,
        path: Path,
        training: dict[str, Any],
        datasets: list[Dataset],
        sharp: Path | None = None,
        detail: float = 0,
    ) -> Entry:
        """It replaces the model's entry at that scale. Nothing is written until it has scored."""
        checkpoint = read_checkpoint(path)
        entry = replace(entry_for(model, path, checkpoint.architecture), training=training)
        sources = [path]
        if sharp:
            if (other := read_checkpoint(sharp)).architecture != checkpoint.architecture:
                raise SystemExit(f"{sharp} holds another network than {path}")
            name = f"{model}-sharp-x{entry.scale}.safetensors"
            entry = replace(
                entry, sharp=Sharp(name, sha256_of(sharp), sharp.stat().st_size, detail)
            )
            checkpoint, sources = blended(checkpoint, other, detail), [path, sharp]
        variant = variant_of(Stored(checkpoint.architecture, entry.size, lambda: checkpoint))
        upscaler = Upscaler(Model(model, model, variants={entry.scale: variant}), precision="fp32")
        for dataset in datasets:
            (row,) = score(dataset, [model_method(upscaler)])
            entry.scores[dataset.name] = {"psnr": round(row.psnr, 3), "ssim": round(row.ssim, 4)}
        for listed, source in zip(entry.files, sources, strict=True):
            with atomic_file(self.folder / listed.file) as file:
                file.write(source.read_bytes())
        manifest, old = read_manifest(self.manifest), self.entry(model, entry.scale)
        order = [*manifest.models, model]
        entries = [*(other for other in manifest.checkpoints if other != old), entry]
        entries.sort(key=lambda other: (order.index(other.model), other.scale))
        replace(manifest, checkpoints=entries).write(self.manifest)
        scores = " / ".join(f"{own['psnr']:.2f}" for own in entry.scores.values())
        print(f"bundled {model} x{entry.scale}: {scores}", flush=True)
        return entry


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--sharp", type=Path, help="the checkpoint that --detail 1 gives")
    parser.add_argument("--detail", type=float, default=0, help="the default detail")
    parser.add_argument("--runs", nargs="+", default=[], help="a line for each run behind it")
    args = parser.parse_args()
    datasets = [find_dataset(name) for name in SCORED_ON]
    training = {"runs": args.runs}
    Bundle().add(args.model, args.checkpoint, training, datasets, args.sharp, args.detail)


if __name__ == "__main__":
    main()
