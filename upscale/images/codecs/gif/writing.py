"""Writes a GIF frame by frame. Pillow's `save` would hold them all, and merge those that repeat."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import GifImagePlugin, Image

from upscale.images.description import Description

Packed = NDArray[np.uint32]  # a pixel's RGBA bytes as one number; 0 where it is clear
Mask = NDArray[np.bool_]

_CLEAR = 255  # the palette entry for clear pixels; those below it are colours
_KEEP, _ERASE = 1, 2  # what becomes of a frame's box when it has been shown
_SAMPLE = 9216  # pixels
_FLAT_SHARE = 0.02  # of the sample: a colour this common is kept exactly
_SHORTEST = 20  # milliseconds; browsers show a shorter frame for 100


def write_gif(
    file: BinaryIO, picture: Description, frames: Iterable[tuple[Image.Image, float]]
) -> None:
    """Each frame draws only what has changed, or its new palette would make the rest flicker."""
    shown = np.zeros(picture.pages[0].size[::-1], np.uint32)
    packed = ((_packed(frame), delay) for frame, delay in _in_hundredths(frames))
    for index, (frame, following) in enumerate(pairwise(chain(packed, [None]))):
        assert frame
        pixels, milliseconds = frame
        drawn = pixels != shown
        erased = (pixels != 0) & ((following or frame)[0] == 0)
        rows, columns = box = _around(drawn | erased | (index == 0))
        piece = _indexed(pixels[box], drawn[box])
        options: dict[str, Any] = {"duration": milliseconds, "include_color_table": True}
        if index or picture.pages[0].alpha:
            options["transparency"] = _CLEAR
        if index == 0:
            piece.info["version"] = b"89a"
            repeats = {} if picture.plays == 1 else {"loop": min(max(picture.plays - 1, 0), 0xFFFF)}
            file.writelines(GifImagePlugin.getheader(piece, info=repeats)[0])
        shown, options["disposal"] = pixels, _ERASE if erased.any() else _KEEP
        if options["disposal"] == _ERASE:
            shown[box] = 0
        data = GifImagePlugin.getdata(piece, (columns.start, rows.start), **options)
        file.writelines(data)
        data.clear()  # a class holds this list until the collector runs
    file.write(b";")


def _in_hundredths(
    frames: Iterable[tuple[Image.Image, float]],
) -> Iterator[tuple[Image.Image, float]]:
    """What one frame's rounding loses, the next makes up for."""
    owed = 0.0
    for frame, milliseconds in frames:
        exact = milliseconds % 10 == 0
        delay = milliseconds if exact else max(round(milliseconds + owed, -1), _SHORTEST)
        owed += milliseconds - delay
        yield frame, delay


def _packed(frame: Image.Image) -> Packed:
    pixels = np.array(frame.convert("RGBA"))
    visible = pixels[..., 3] >= 128
    pixels[..., 3] = 255
    packed: Packed = pixels.view(np.uint32)[..., 0] * visible
    return packed


def _unpacked(pixels: Packed | np.uint32) -> Image.Image:
    rows = np.ascontiguousarray(np.atleast_2d(pixels))
    return Image.fromarray(rows[..., None].view(np.uint8)).convert("RGB")


def _around(mask: Mask) -> tuple[slice, slice]:
    left, top, right, bottom = Image.fromarray(mask).getbbox() or (0, 0, 1, 1)
    return slice(top, bottom), slice(left, right)


def _indexed(pixels: Packed, drawn: Mask) -> Image.Image:
    """Without dithering, which flickers in an animation."""
    colours = pixels[drawn] if drawn.any() else pixels[0, :1]
    frame = _unpacked(np.where(drawn, pixels, colours[0]))
    indexed = frame.quantize(_CLEAR) if frame.getcolors(_CLEAR) else _reduced(frame, colours)
    palette = indexed.getpalette() or []
    indexed.putpalette(palette + [0] * (768 - len(palette)))
    indexed.paste(_CLEAR, mask=Image.fromarray(~drawn))
    return indexed


def _reduced(frame: Image.Image, colours: Packed) -> Image.Image:
    # A median cut of every pixel costs more than the network, so it gets a sample. The octree's
    # coarse colours join that, for small things that the sample misses.
    sample = np.random.default_rng(0).choice(colours, _SAMPLE)
    coarse = np.array(frame.quantize(method=Image.Quantize.FASTOCTREE).getpalette("RGBA"), np.uint8)
    palette = _unpacked(np.append(sample, coarse.view(np.uint32).repeat(16))).quantize(_CLEAR)

    def mapped(image: Image.Image) -> Image.Image:
        return image.quantize(palette=palette, dither=Image.Dither.NONE)

    # Pillow looks colours up by six bits each, which would turn a white page slightly grey.
    entries = np.array(palette.getpalette(), np.uint8).reshape(-1, 3)
    found, counts = np.unique(sample, return_counts=True)
    for flat in found[counts.argsort()][np.sort(counts) >= _FLAT_SHARE * _SAMPLE]:
        entries[np.asarray(mapped(_unpacked(flat)))] = np.asarray(_unpacked(flat))
    indexed = mapped(frame)
    indexed.putpalette(entries.tobytes())
    return indexed
