"""`Upscaler`: any picture, to any size, with one model."""

import math
import os
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image

from upscale.alpha import without_hidden_colour, without_ringing, without_rounding_noise
from upscale.engines.base import Advance, scaled
from upscale.engines.devices import make_engine, resolve_device, resolve_precision
from upscale.errors import UsageError
from upscale.images.bands import cropped, in_step, joined
from upscale.images.pixels import (
    Pixels,
    Size,
    check_float_range,
    from_pillow,
    has_alpha,
    size_of,
    to_pillow,
)
from upscale.images.resample import SUPPORT, resampled
from upscale.resources import thread_count
from upscale.sizing import Goal, chain_for
from upscale.tiling import Tiler
from upscale.weights.models import Model, default_hub, find_model

Picture = TypeVar("Picture", Image.Image, Pixels)

_OVERSHOOT = 0.5  # a filter may leave floats this far outside 0..1; more means another scale


class _Options(NamedTuple):
    """As they were given, so that a copy on another machine chooses for that one."""

    detail: float | None
    device: str
    precision: str
    tile: int | None
    threads: int | None
    ensemble: bool
    wrap: bool
    hub: str | None


class Upscaler:
    """Enlarges Pillow images and H×W[×C] arrays of uint8, uint16, or floats in 0..1.

    One instance can be shared by threads, pickled, and used after a fork.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Model | None = None,
        scale: float | None = None,
        *,
        detail: float | None = None,
        device: str = "auto",
        precision: str = "auto",
        tile: int | None = None,
        threads: int | None = None,
        ensemble: bool = False,
        wrap: bool = False,
        hub: str | None = None,
    ) -> None:
        if tile is not None and tile < 1:
            raise UsageError(f"the tile size must be at least 1, not {tile}")
        hub = hub or default_hub()
        self.model = (
            model if isinstance(model, Model) else find_model(os.fspath(model or ""), scale, hub)
        )
        self.model.check_detail(detail)
        self.scale = self.model.default_scale if scale is None else scale
        self._goal = Goal(self.scale)
        self.device = resolve_device(device)
        self.precision = resolve_precision(precision, self.device)
        self._threads = thread_count(threads)
        self._asked = _Options(detail, device, precision, tile, threads, ensemble, wrap, hub)
        self._tilers: dict[tuple[int, str, float | None], Tiler] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Upscaler, **self._asked._asdict()), (self.model.source, self.scale)

    def __call__(
        self, picture: Picture, *, width: int | None = None, height: int | None = None
    ) -> Picture:
        """The picture at this instance's scale, or fitted to a `width`, a `height` or both."""
        pixels = _checked(from_pillow(picture) if isinstance(picture, Image.Image) else picture)
        goal = self._goal if (width, height) == (None, None) else Goal(None, width, height)
        large = joined(self.bands(pixels, goal), goal.size_for(size_of(pixels))[1])
        if not isinstance(picture, Image.Image):
            return large.reshape(*large.shape[:2], *picture.shape[2:]).astype(
                picture.dtype, copy=False
            )
        result = to_pillow(large)
        if picture.mode != "CMYK" and "icc_profile" in picture.info:
            result.info["icc_profile"] = picture.info["icc_profile"]
        return result

    def bands(
        self, pixels: Pixels, goal: Goal, advance: Advance = lambda share: None
    ) -> Iterator[Pixels]:
        """Yield the result of an H×W×C array from top to bottom, in bounded memory.

        The shares that are passed to `advance` add up to 1.
        """
        if goal.passes(size_of(pixels), self.model):
            advance(1)
            return iter([pixels.copy()])
        size, detail = goal.size_for(size_of(pixels)), self._asked.detail
        if not has_alpha(pixels.shape[2]):
            return self._opaque_bands(pixels, size, detail, advance)
        colour, alpha = pixels[..., :-1], pixels[..., -1:]
        if self.model.variants:
            colour = without_rounding_noise(colour, alpha)
        colour = without_hidden_colour(colour, alpha)
        if alpha.min() == alpha.max():
            bands = self._opaque_bands(colour, size, detail, advance)
            return (_with_alpha(band, alpha[0, 0]) for band in bands)
        if size == size_of(pixels):  # files store alpha without loss, so it needs no cleaning
            colours, alphas = self._opaque_bands(colour, size, detail, advance), iter([alpha])
        else:
            half = scaled(advance, 0.5)
            colours = self._opaque_bands(colour, size, detail, half)
            alphas = self._opaque_bands(alpha, size, 0, half)  # a mask must get no texture
            alphas = without_ringing(alphas, alpha, size, self._asked.wrap)
        return (_with_alpha(*pair) for pair in in_step(colours, alphas))

    def _opaque_bands(
        self, pixels: Pixels, size: Size, detail: float | None, advance: Advance
    ) -> Iterator[Pixels]:
        height, width = pixels.shape[:2]
        dtype = pixels.dtype
        chain = chain_for(self.model, (width, height), size)
        tilers = [
            self._tiler(scale, self.precision if dtype == np.uint8 else "fp32", detail)
            for scale in chain.scales
        ]
        margin = self._asked.wrap * (sum(tiler.network.reach for tiler in tilers) + SUPPORT)
        if margin:
            pixels = np.pad(pixels, ((margin, margin), (margin, margin), (0, 0)), "wrap")
        factor = math.prod(chain.scales)
        top = left = margin * factor
        area = left, top, left + width * factor, top + height * factor
        exact = size == (width * factor, height * factor)
        bands = self._chained(pixels, tilers, exact, scaled(advance, 1 / max(chain.macs, 1)))
        if exact:
            for band in cropped(bands, area):
                yield band.clip(0, 1, out=band) if dtype.kind == "f" else band
        else:
            for band in resampled(
                bands, area, size, "lanczos" if tilers else self.model.name, dtype
            ):
                advance(0 if tilers else len(band) / size[1])
                yield band

    def _chained(
        self, pixels: Pixels, tilers: list[Tiler], final: bool, advance: Advance
    ) -> Iterator[Pixels]:
        """Only a `final` result is rounded to 8 bits. `advance` gets multiply-adds for a pixel."""
        between: DTypeLike = pixels.dtype if pixels.dtype.kind == "f" else np.uint16
        bands, enlarged = iter([pixels]), 1
        for index, tiler in enumerate(tilers, 1):
            dtype = pixels.dtype if final and index == len(tilers) else between
            report = scaled(advance, tiler.network.macs * enlarged**2)
            whole = joined(bands, len(pixels) * enlarged)
            bands = tiler.bands(whole, dtype, report, self._asked.ensemble)
            enlarged *= tiler.network.scale
        return bands

    def _tiler(self, scale: int, precision: str, detail: float | None) -> Tiler:
        variant = self.model.variants[scale]
        key = scale, precision, detail if variant.sharp else None
        if key not in self._tilers:
            checkpoint = variant.load(detail)
            engine = make_engine(checkpoint.weights, self.device, precision, self._threads)
            network = checkpoint.architecture.network
            self._tilers[key] = Tiler(network, checkpoint.weights, engine, self._asked.tile)
        return self._tilers[key]


def _with_alpha(colour: Pixels, alpha: Pixels) -> Pixels:
    whole = np.empty((*colour.shape[:2], colour.shape[2] + 1), colour.dtype)
    for channel in range(colour.shape[2]):  # NumPy copies runs of three far more slowly
        whole[..., channel] = colour[..., channel]
    whole[..., -1:] = alpha
    return whole


def _checked(pixels: object) -> Pixels:
    """An H×W×C array of uint8, uint16 or float32."""
    if not isinstance(pixels, np.ndarray):
        raise TypeError(
            f"Upscaler takes a Pillow image or a NumPy array, not {type(pixels).__name__}"
        )
    if pixels.ndim not in (2, 3) or not pixels.size or np.atleast_3d(pixels).shape[2] > 4:
        raise UsageError(f"a picture is H×W, or H×W×C with 1 to 4 channels, not {pixels.shape}")
    if pixels.dtype.kind == "f":
        check_float_range(pixels, _OVERSHOOT)
        return np.atleast_3d(pixels).astype(np.float32, copy=False)
    if pixels.dtype.name not in ("uint8", "uint16"):
        raise UsageError(f"pixels are uint8, uint16 or floats, not {pixels.dtype}")
    return np.atleast_3d(pixels).astype(pixels.dtype.name, copy=False)
