"""A model that another library runs. We cannot know how far it looks, so its tiles overlap."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from upscale.engines.base import Advance
from upscale.images.box import Box
from upscale.images.pixels import Pixels, Size, as_type, peak_of, quantised
from upscale.predictors.base import Contract, Fill
from upscale.system.arithmetic import rounded_up
from upscale.system.errors import UpscaleError, explain

Planes = NDArray[np.float32]  # C×H×W in 0..1
_MARGIN = 16
_TILE = 256
_BYTES_FOR_EACH_PIXEL = 8000  # of a tile: about what a transformer or ESRGAN takes at x4


@dataclass(frozen=True)
class Needs:
    """What a model wants of its input."""

    scale: int
    channels: int = 3
    multiple: int = 1
    smallest: int = 1
    square: bool = False
    fixed: tuple[int, int] | None = None  # the only height and width that it takes

    @property
    def margin(self) -> int:
        return min(_MARGIN, min(self.fixed) // 8) if self.fixed else _MARGIN

    def contract(self, macs: int) -> Contract:
        memory = partial(_working_bytes, self.scale)
        return Contract(self.scale, self.margin, False, macs, memory, self.multiple)

    def padded(self, height: int, width: int) -> tuple[int, int]:
        if self.fixed:
            return self.fixed
        height, width = (rounded_up(max(s, self.smallest), self.multiple) for s in (height, width))
        return (max(height, width),) * 2 if self.square else (height, width)


class BlackBox:
    bands_ahead, turns_with_picture = 0, False

    def __init__(
        self,
        engine: str,
        needs: Needs,
        macs: int,
        run: Callable[[Planes], Planes],
        tile: int | None,
    ) -> None:
        self.contract, self._needs, self._run = needs.contract(macs), needs, run
        self.engine, self._side = engine, tile or _TILE
        if needs.fixed:  # room for two margins, and for the overlap, which is one more
            self._side = min(needs.fixed) - 3 * needs.margin

    def tile_shape(self) -> tuple[int, int]:
        return self._side, self._side

    def start(self, picture: Pixels, advance: Advance, spare_memory: int) -> Fill:
        everything = Box.around(picture)

        def fill(box: Box, out: Pixels) -> None:
            outer = box.grown(self.contract.margin, everything)
            large = self._enlarged(as_type(outer.of(picture), np.float32), grey=out.shape[2] == 1)
            out[:] = _as_result(box.within(outer).of(large, self.contract.scale), out)
            advance(box.area / everything.area)

        return fill

    def _enlarged(self, pixels: Pixels, grey: bool) -> Pixels:
        height, width = pixels.shape[:2]
        tall, wide = self._needs.padded(height, width)
        padding = (0, 0), (0, tall - height), (0, wide - width)
        planes = np.pad(pixels.transpose(2, 0, 1), padding, "reflect")
        if self._needs.channels == 1:  # a grey model takes the colours one by one
            inputs = np.split(planes, 3)[: 1 if grey else 3]
            results = [self._checked(plane).mean(0, keepdims=True) for plane in inputs]
            return np.concatenate(results).transpose(1, 2, 0)
        if self._needs.channels == 4:  # alpha has a pass of its own
            planes = np.concatenate([planes, np.ones_like(planes[:1])])
        return self._checked(planes)[:3].transpose(1, 2, 0)

    def _checked(self, planes: Planes) -> Planes:
        try:
            large = self._run(np.ascontiguousarray(planes))
        except MemoryError:
            raise
        except Exception as error:  # each library has classes of its own
            raise UpscaleError(f"the model failed on this picture ({explain(error)})") from error
        if large.shape[1:] != tuple(side * self.contract.scale for side in planes.shape[1:]):
            raise UpscaleError(f"the model's result is not {self.contract.scale} times its input")
        if not np.isfinite(large).all():
            raise UpscaleError(
                "the model gave numbers that are not finite; its file may be damaged"
            )
        return large


def _as_result(floats: Pixels, out: Pixels) -> Pixels:
    floats = floats.mean(2, keepdims=True) if out.shape[2] == 1 else floats
    return floats if out.dtype.kind == "f" else quantised(floats * peak_of(out.dtype), out.dtype)


def _working_bytes(scale: int, size: Size) -> int:
    """For one tile's maps, and the rows of tiles that are held as floats to be faded."""
    width, height = (min(side, _TILE + 3 * _MARGIN) for side in size)
    row_of_tiles = size[0] * height * scale**2 * 3 * 4
    return width * height * _BYTES_FOR_EACH_PIXEL + 4 * row_of_tiles
