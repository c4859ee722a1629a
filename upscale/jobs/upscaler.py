"""`Upscaler`, the Python interface: for pictures in memory, and for files."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from upscale.engines.choice import Compute
from upscale.images.in_memory import carry_over_metadata, checked_pixels
from upscale.images.pixels import Pixels, from_pillow, to_pillow
from upscale.jobs.plan import destination_of, make_plan
from upscale.jobs.request import Request
from upscale.jobs.run import made_safe, run_here
from upscale.pipeline.enlarger import Enlarger, Settings
from upscale.pipeline.sizing import Goal
from upscale.pipeline.tiling import PLENTY
from upscale.predictors.models import Model, open_model
from upscale.system.errors import UpscaleError
from upscale.system.resources import DEFAULT_MEGAPIXELS, usable_memory
from upscale.video.options import VideoOptions, seconds_in
from upscale.weights.models import default_hub

PathLike = str | os.PathLike[str]
_ALWAYS_FITS = 100_000  # input pixels; below it, a look at the free memory is not worth its time


class Upscaler:
    """Enlarges Pillow images, H×W[×C] arrays of uint8, uint16 or floats in 0..1, and files.

    One instance can be shared by threads, pickled, and used after a fork.
    """

    def __init__(
        self,
        model: PathLike | Model | None = None,
        scale: float | None = None,
        *,
        detail: float | None = None,
        device: str = "auto",
        engine: str = "auto",
        precision: str = "auto",
        tile: int | None = None,
        threads: int | None = None,
        ensemble: bool = False,
        wrap: bool = False,
        hub: str | None = None,
    ) -> None:
        if not isinstance(model, Model):
            model = open_model(os.fspath(model or ""), scale, hub or default_hub())
        self.model, self.scale = model, model.default_scale if scale is None else scale
        self._goal = Goal(self.scale)
        compute = Compute(device, engine, precision, threads, tile)
        self._enlarger = Enlarger(Settings(model, detail, ensemble, wrap, compute))
        self.device = self._enlarger.compute.device
        self._swept: set[Path] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        asked = self._enlarger.settings
        options = {name: getattr(asked, name) for name in ("detail", "ensemble", "wrap")}
        return partial(Upscaler, **options, **vars(asked.compute)), (self.model, self.scale)

    def __call__[Picture: (Image.Image, Pixels)](
        self, picture: Picture, *, width: int | None = None, height: int | None = None
    ) -> Picture:
        """The picture at this instance's scale, or fitted to a `width`, a `height` or both."""
        pixels = checked_pixels(
            from_pillow(picture) if isinstance(picture, Image.Image) else picture
        )
        spare = PLENTY if pixels[..., 0].size <= _ALWAYS_FITS else usable_memory() // 2
        large = self._enlarger.whole(pixels, self._goal_for(width, height), spare_memory=spare)
        if isinstance(picture, np.ndarray):
            shaped = large.reshape(*large.shape[:2], *picture.shape[2:])
            return shaped.astype(picture.dtype, copy=False)
        result = to_pillow(large)
        carry_over_metadata(picture, result)
        return result

    def enlarge_file(
        self,
        source: PathLike,
        destination: PathLike | None = None,
        *,
        width: int | None = None,
        height: int | None = None,
        format: str | None = None,
        quality: int | None = None,
        strip: bool = False,
        dpi: float | None = None,
        codec: str | None = None,
        start: float | str | None = None,
        duration: float | str | None = None,
        overwrite: bool = False,
        resume: bool = False,
        max_megapixels: float = DEFAULT_MEGAPIXELS,
    ) -> dict[str, Any]:
        """All that the command does for one file. It returns the row that `--json` would print."""
        if os.path.isdir(source):
            raise UpscaleError(f"{source} is a folder; give one file")
        inputs, goal = [Path(source)], self._goal_for(width, height)
        place = destination_of(None if destination is None else os.fspath(destination), inputs)
        video = VideoOptions(codec, seconds_in(start), seconds_in(duration))
        request = Request(
            goal, self._enlarger.settings, None, quality, strip, dpi, max_megapixels, video
        )
        for name in filter(None, [format, place.extension]):
            request = request.in_format(name)
        planned = made_safe(make_plan(inputs, place, request).results, request, overwrite, resume)
        (result,) = run_here(
            planned, request, self._enlarger, lambda job, share: None, swept=self._swept
        )
        if result.error:
            raise UpscaleError(f"{source}: {result.error}")
        return result.row()

    def _goal_for(self, width: int | None, height: int | None) -> Goal:
        return self._goal if (width, height) == (None, None) else Goal(None, width, height)
