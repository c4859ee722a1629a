"""Scores methods of enlarging on a data set, by the papers' protocol."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upscale.images.folders import pictures_in
from upscale.images.read import read_rgb
from upscale.images.recompress import recompressed
from upscale.jobs.upscaler import Upscaler
from upscale.scoring.datasets import Dataset
from upscale.scoring.matlab import imresize
from upscale.scoring.metrics import SSIM_WINDOW, luma, psnr, ssim
from upscale.system.errors import UpscaleError

Picture = NDArray[np.uint8]


class Method(NamedTuple):
    name: str
    scale: int
    enlarge: Callable[[str, Picture], Picture]  # from a picture's name and its small input


class ImageScore(NamedTuple):
    image: str
    psnr: float
    ssim: float


@dataclass
class Score:
    method: Method
    dataset: Dataset
    images: list[ImageScore] = field(default_factory=list)

    @property
    def psnr(self) -> float:
        return fmean(image.psnr for image in self.images)

    @property
    def ssim(self) -> float:
        return fmean(image.ssim for image in self.images)


def bicubic_method(scale: int) -> Method:
    """The papers' baseline is MATLAB's enlargement, which rounds between its two passes."""
    return Method(
        "bicubic",
        scale,
        lambda name, small: imresize(small, *(side * scale for side in small.shape[:2])),
    )


def model_method(upscaler: Upscaler, suffix: str = "") -> Method:
    if upscaler.model.name == "bicubic" and not upscaler.model.variants:
        return bicubic_method(int(upscaler.scale))
    return Method(
        upscaler.model.name + suffix, int(upscaler.scale), lambda name, small: upscaler(small)
    )


def results_method(folder: Path, scale: int) -> Method:
    """Another tool's output, named as in `baby.png`, `baby_x4.png` or `babyx4_net.png`."""
    paths = list(pictures_in(folder, recursive=False))
    owners: dict[Path, str] = {}

    def enlarge(name: str, small: Picture) -> Picture:
        suffixed = re.compile(rf"{re.escape(name)}(x\d+)?([-_. ].*)?")
        found = [p for p in paths if p.stem == name] or [
            p for p in paths if suffixed.fullmatch(p.stem)
        ]
        if len(found) != 1:
            problem = (
                f"several results ({found[0].name}, {found[1].name})" if found else "no result"
            )
            raise UpscaleError(
                f"{folder} has {problem} for {name}; it needs exactly one, such as {name}.png"
            )
        if (owner := owners.setdefault(found[0], name)) != name:
            raise UpscaleError(
                f"{found[0]} cannot be the result of both {owner} and {name}; one is missing"
            )
        return _read_sized(found[0], small.shape[0] * scale, small.shape[1] * scale)

    return Method(folder.resolve().name, scale, enlarge)


def score(
    dataset: Dataset,
    methods: Sequence[Method],
    jpeg: int | None = None,
    after_each: Callable[[], None] = lambda: None,
) -> list[Score]:
    """One picture at a time, so that a set of any size fits in memory."""
    scores = [Score(method, dataset) for method in methods]
    for name, by_scale in pairs_of(dataset, {method.scale for method in methods}, jpeg):
        for scale, (small, truth) in by_scale.items():
            expected = luma(truth, scale)
            for row in scores:
                if row.method.scale == scale:
                    actual = luma(row.method.enlarge(name, small), scale)
                    row.images.append(
                        ImageScore(name, psnr(actual, expected), ssim(actual, expected))
                    )
        after_each()
    if not scores[0].images:
        raise UpscaleError(f"no pictures in {dataset.name}")
    return scores


def pairs_of(
    dataset: Dataset, scales: Iterable[int], jpeg: int | None = None
) -> Iterator[tuple[str, dict[int, tuple[Picture, Picture]]]]:
    """Each picture's name, and its small input and its truth at each scale."""
    inputs = {scale: dataset.supplied_inputs(scale) for scale in sorted(scales)}
    for name, picture in dataset.truths():
        by_scale = {}
        for scale, input_for in inputs.items():
            height, width = (side // scale for side in picture.shape[:2])
            if (min(height, width) - 2) * scale < SSIM_WINDOW:
                raise UpscaleError(
                    f"{dataset.name}: {name} is too small to score at x{scale}; remove it"
                )
            truth = picture[: height * scale, : width * scale]
            supplied = input_for(name)
            small = (
                _read_sized(supplied, height, width) if supplied else imresize(truth, height, width)
            )
            by_scale[scale] = recompressed(small, "JPEG", jpeg) if jpeg else small, truth
        yield name, by_scale


def _read_sized(path: Path, height: int, width: int) -> Picture:
    pixels = read_rgb(path)
    if pixels.shape[:2] != (height, width):
        raise UpscaleError(
            f"{path} is {pixels.shape[1]}×{pixels.shape[0]}, but this scale needs {width}×{height}"
        )
    return pixels
