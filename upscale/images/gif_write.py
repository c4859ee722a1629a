"""Writes a GIF frame by frame."""

from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np
from PIL import GifImagePlugin, Image

from upscale.images.description import Description

_CLEAR = 255  # the palette entry for clear pixels; those below it are colours
_SAMPLE = 96


def write_gif(
    file: BinaryIO, picture: Description, frames: Iterable[tuple[Image.Image, float]]
) -> None:
    """Pillow's `save` would hold all the frames, and merge those that repeat."""
    for index, (frame, milliseconds) in enumerate(frames):
        indexed = _indexed(frame.convert("RGB"))
        palette = indexed.getpalette() or []
        indexed.putpalette(palette + [0] * (768 - len(palette)))
        options: dict[str, Any] = {"duration": round(milliseconds, -1), "include_color_table": True}
        if frame.has_transparency_data:
            indexed.paste(_CLEAR, mask=frame.getchannel("A").point(lambda a: 255 * (a < 128)))
            options |= {"transparency": _CLEAR, "disposal": 2}
        if index == 0:
            indexed.info["version"] = b"89a"
            repeats = {} if picture.plays == 1 else {"loop": min(max(picture.plays - 1, 0), 0xFFFF)}
            file.writelines(GifImagePlugin.getheader(indexed, info=repeats)[0])
        data = GifImagePlugin.getdata(indexed, **options)
        file.writelines(data)
        data.clear()  # a class holds this list until the collector runs
    file.write(b";")


def _indexed(frame: Image.Image) -> Image.Image:
    """Without dithering, which flickers in an animation."""
    if frame.getcolors(_CLEAR):
        return frame.quantize(_CLEAR)
    # A median cut of every pixel costs more than the network, so it gets a sample. The octree's
    # coarse colours join that, for small things that the sample misses.
    sample = np.asarray(frame.resize((_SAMPLE, _SAMPLE), Image.Resampling.NEAREST)).reshape(-1, 3)
    coarse = np.array(frame.quantize(method=Image.Quantize.FASTOCTREE).getpalette(), np.uint8)
    colours = Image.fromarray(
        np.concatenate([sample, coarse.reshape(-1, 3).repeat(16, axis=0)])[None]
    )
    return frame.quantize(palette=colours.quantize(_CLEAR), dither=Image.Dither.NONE)
