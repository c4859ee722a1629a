"""Any array of pixels, to any size, with one model."""

import math
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from upscale.engines.base import Advance, ignore, scaled
from upscale.engines.choice import Compute
from upscale.images.bands import cropped, in_step, joined
from upscale.images.box import Box
from upscale.images.pixels import Pixels, Size, has_alpha, is_grey, size_of
from upscale.images.resample import SUPPORT, resampled
from upscale.pipeline.alpha import (
    with_alpha,
    without_hidden_colour,
    without_ringing,
    without_rounding_noise,
)
from upscale.pipeline.ensemble import Ensemble
from upscale.pipeline.reuse import Reusing
from upscale.pipeline.sizing import Goal, chain_for
from upscale.pipeline.tiling import PLENTY, tiled
from upscale.predictors.base import Predictor
from upscale.predictors.models import Model

# What the frames of one stream leave for the next: for colour and alpha, and each step of a chain.
History = dict[tuple[str, int], Predictor]
_GPU_LANES = 16


@dataclass(frozen=True)
class Settings:
    """All that decides a result's pixels, but for its size."""

    model: Model
    detail: float | None = None
    ensemble: bool = False
    wrap: bool = False
    compute: Compute = field(default_factory=Compute)


@dataclass(frozen=True)
class _Call:
    """What the steps of one picture's work share."""

    size: Size
    spare_memory: int
    history: History | None


class Enlarger:
    """Prepares each network on its first use. Threads may share one."""

    def __init__(self, settings: Settings) -> None:
        settings.model.check_detail(settings.detail)
        self.settings, self.compute = settings, settings.compute.resolved()
        self._predictors: dict[tuple[int, Compute, float | None], Predictor] = {}
        self._locks: dict[int, threading.Lock] = {}  # by process, as a fork may find one held

    @property
    def engine(self) -> str | None:
        """What has run its networks so far."""
        engines = {predictor.engine for predictor in list(self._predictors.values())}
        if lane := self.__dict__.get("_on_one_thread"):
            engines.add(lane.engine or "")
        return ", ".join(sorted(engines - {""})) or None

    @property
    def lanes(self) -> int:
        """How many small pictures to work on side by side. A GPU takes them as a batch."""
        threads = self.compute.threads or 1
        return threads if self.compute.device == "cpu" else max(threads, _GPU_LANES)

    @property
    def for_one_lane(self) -> "Enlarger":
        shared = self.compute.device != "cpu" or self.compute.threads == 1
        return self if shared else self._on_one_thread

    @cached_property
    def _on_one_thread(self) -> "Enlarger":
        return Enlarger(replace(self.settings, compute=replace(self.compute, threads=1)))

    def whole(
        self,
        pixels: Pixels,
        goal: Goal,
        advance: Advance = ignore,
        spare_memory: int = PLENTY,
        history: History | None = None,
    ) -> Pixels:
        bands = self.bands(pixels, goal, advance, spare_memory, history)
        return joined(bands, goal.size_for(size_of(pixels))[1])

    def bands(
        self,
        pixels: Pixels,
        goal: Goal,
        advance: Advance = ignore,
        spare_memory: int = PLENTY,
        history: History | None = None,
    ) -> Iterator[Pixels]:
        """Yield the result of an H×W×C array from top to bottom, in bounded memory.

        The shares that are passed to `advance` add up to 1. Frames that share a `history`, which
        starts empty, are computed only where they differ from the one before.
        """
        if goal.passes(size_of(pixels), self.settings.model):
            advance(1)
            return iter([pixels.copy()])
        call = _Call(goal.size_for(size_of(pixels)), spare_memory, history)
        if not has_alpha(pixels.shape[2]):
            return self._colour_bands(pixels, call, advance)
        colour, alpha = pixels[..., :-1], pixels[..., -1:]
        if self.settings.model.variants:
            colour = without_rounding_noise(colour, alpha)
        colour = without_hidden_colour(colour, alpha)
        if alpha.min() == alpha.max():
            bands = self._colour_bands(colour, call, advance)
            return (with_alpha(band, alpha[0, 0]) for band in bands)
        if call.size == size_of(pixels):  # files store alpha without loss, so it needs no cleaning
            colours, alphas = self._colour_bands(colour, call, advance), iter([alpha])
        else:
            call, half = replace(call, spare_memory=spare_memory // 2), scaled(advance, 0.5)
            colours = self._colour_bands(colour, call, half)
            alphas = self._opaque_bands(alpha, "alpha", call, half)
            alphas = without_ringing(alphas, alpha, call.size, self.settings.wrap)
        return (with_alpha(*pair) for pair in in_step(colours, alphas))

    def _colour_bands(self, pixels: Pixels, call: _Call, advance: Advance) -> Iterator[Pixels]:
        """A grey picture that is stored as RGB goes as grey, so that no network can tint it."""
        if pixels.shape[2] == 3 and is_grey(pixels):
            bands = self._opaque_bands(pixels[..., :1], "grey", call, advance)
            return (np.dstack([band] * 3) for band in bands)
        return self._opaque_bands(pixels, "colour", call, advance)

    def _opaque_bands(
        self, pixels: Pixels, role: str, call: _Call, advance: Advance
    ) -> Iterator[Pixels]:
        model, (width, height), dtype = self.settings.model, size_of(pixels), pixels.dtype
        scales = chain_for(model, (width, height), call.size).scales
        chain = [self._predictor(scale, role, dtype) for scale in scales]
        if call.history is not None:
            chain = [_reusing(one, call.history, (role, step)) for step, one in enumerate(chain)]
        margin = self.settings.wrap * (sum(one.contract.margin for one in chain) + SUPPORT)
        if margin:
            pixels = np.pad(pixels, ((margin, margin), (margin, margin), (0, 0)), "wrap")
        factor = math.prod(scales)
        area = Box(*(side * factor for side in (margin, margin, margin + height, margin + width)))
        reached = call.size == (area.width, area.height)
        bands = _chained(pixels, chain, reached, advance, call.spare_memory)
        if reached:
            for band in cropped(bands, area):
                yield band.clip(0, 1, out=band) if dtype.kind == "f" else band
            return
        kernel = "lanczos" if chain else model.name  # which is then that of an interpolation
        for band in resampled(bands, area, call.size, kernel, dtype):
            advance(0 if chain else len(band) / call.size[1])
            yield band

    def _predictor(self, scale: int, role: str, dtype: DTypeLike) -> Predictor:
        variant = self.settings.model.variants[scale]
        compute = self.compute if dtype == np.uint8 else replace(self.compute, precision="fp32")
        # A mask must get no texture.
        detail = 0 if role == "alpha" and variant.has_detail else self.settings.detail
        if (key := (scale, compute, detail)) not in self._predictors:
            with self._locks.setdefault(os.getpid(), threading.Lock()):
                if key not in self._predictors:
                    made = variant.predictor(compute, detail)
                    self._predictors[key] = Ensemble(made) if self.settings.ensemble else made
        return self._predictors[key]


def _reusing(predictor: Predictor, history: History, key: tuple[str, int]) -> Predictor:
    if not (predictor.contract.exact and predictor.contract.local):
        return predictor
    return history.setdefault(key, Reusing(predictor))


def _chained(
    pixels: Pixels, chain: list[Predictor], final: bool, advance: Advance, spare_memory: int
) -> Iterator[Pixels]:
    """Each predictor takes the last one's result. Only a `final` result is rounded to 8 bits."""
    between: DTypeLike = pixels.dtype if pixels.dtype.kind == "f" else np.uint16
    factors = [math.prod(one.contract.scale for one in chain[:step]) for step in range(len(chain))]
    costs = [one.contract.macs * factor**2 for one, factor in zip(chain, factors, strict=True)]
    bands = iter([pixels])
    for step, predictor in enumerate(chain):
        dtype = pixels.dtype if final and step == len(chain) - 1 else between
        whole = joined(bands, len(pixels) * factors[step])
        report = scaled(advance, costs[step] / sum(costs))
        bands = tiled(predictor, whole, dtype, report, spare_memory)
    return bands
