"""A video's colour space, by the numbers of ITU-T H.273, and frames to and from RGB."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from upscale.images.pixels import Pixels
from upscale.video.library import av

_RGB, _BT709, _UNSTATED, _PAL, _NTSC = 0, 1, 2, 5, 6
_LIMITED, _FULL = 1, 2
_LEFT = 1  # where colour samples lie, as players assume
# Bicubic, with colour interpolated at every pixel, and exact rounding.
_SCALER = 0x4 | 0x2000 | 0x4000 | 0x40000


@dataclass(frozen=True)
class Colours:
    matrix: int
    range: int
    primaries: int
    transfer: int
    deep: bool  # over 8 bits
    from_rgb: bool = False

    @classmethod
    def of(cls, frame: Any) -> Self:
        """What a file leaves unstated is what players assume at its size."""
        form = frame.format
        from_rgb = form.is_rgb or form.has_palette
        high_definition = frame.width >= 1280 or frame.height > 576
        standard = _PAL if frame.height == 576 else _NTSC
        matrix, primaries, transfer = frame.colorspace, frame.color_primaries, frame.color_trc
        if from_rgb or matrix in (_RGB, _UNSTATED):
            matrix = _BT709 if high_definition or from_rgb else standard
        if primaries in (0, _UNSTATED):
            primaries = (
                standard if frame.height in (480, 486, 576) and not high_definition else _BT709
            )
        full = not from_rgb and (frame.color_range == _FULL or form.name.startswith("yuvj"))
        return cls(
            matrix,
            _FULL if full else _LIMITED,
            primaries,
            _BT709 if transfer in (0, _UNSTATED) else transfer,
            deep=max(part.bits for part in form.components) > 8,
            from_rgb=from_rgb,
        )

    def to_rgb(self, frame: Any, width: int, height: int) -> Pixels:
        """A stream may change its size on the way, so every frame is brought to the first one's."""
        if not self.from_rgb:
            frame.colorspace, frame.color_range = self.matrix, self.range
        rgb = frame.reformat(width, height, self._rgb_format, interpolation=_SCALER, threads=1)
        pixels: Pixels = rgb.to_ndarray()
        return pixels

    def to_frame(self, pixels: Pixels, pixel_format: str) -> Any:
        rgb = av().VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels), self._rgb_format)
        rgb.colorspace, rgb.color_range, rgb.chroma_location = _RGB, _FULL, _LEFT
        rgb.color_primaries, rgb.color_trc = self.primaries, self.transfer
        frame = rgb.reformat(
            format=pixel_format,
            dst_colorspace=self.matrix,
            dst_color_range=self.range,
            interpolation=_SCALER,
            threads=1,
        )
        self.tag(frame)
        return frame

    def tag(self, target: Any) -> None:
        target.colorspace, target.color_range = self.matrix, self.range
        target.color_primaries, target.color_trc = self.primaries, self.transfer

    def tag_codec(self, codec: Any) -> None:
        self.tag(codec)
        codec.chroma_sample_location = _LEFT

    @property
    def _rgb_format(self) -> str:
        return "rgb48le" if self.deep else "rgb24"
