"""GIF: checking that a file is whole, and writing one frame by frame."""

from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np
from PIL import GifImagePlugin, Image

from upscale.images.description import Description

_CLEAR = 255  # the palette entry for clear pixels; those below it are colours
_SAMPLE = 96


def check_gif_complete(file: BinaryIO) -> None:
    """Pillow takes a GIF that is cut between two frames for a shorter one."""

    def skip_palette(flags: bytes) -> None:
        file.seek(3 << (flags[0] & 7) + 1 if flags and flags[0] & 0x80 else 0, 1)

    file.seek(10)
    skip_palette(file.read(3))
    while (block := file.read(1)) != b";":
        if not block:
            raise EOFError("it ends early")
        if block == b",":
            skip_palette(file.read(9)[8:])
        if block in (b",", b"!"):
            file.seek(1, 1)
            while length := int.from_bytes(file.read(1)):
                file.seek(length, 1)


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
