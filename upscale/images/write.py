"""Encodes a result that arrives as bands of rows."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from upscale.images import formats
from upscale.images.bands import in_strips
from upscale.images.description import Description, FrameBands, Page
from upscale.images.metadata import IPTC_RESOURCE
from upscale.images.pixels import Pixels, as_colour, peak_of, to_pillow
from upscale.images.png import write_png

_DEFAULT_QUALITY = {formats.JPEG: 95, formats.WEBP: 95, formats.AVIF: 90}
_GIF_CLEAR = 255  # the palette entry for clear pixels


def write_picture(file: BinaryIO, picture: Description, frames: Iterable[FrameBands]) -> None:
    """`picture` must be within what its format holds; `fit.fitted` sees to that."""
    match picture.format:
        case formats.PNG:
            write_png(file, picture, frames)
        case formats.TIFF:
            from upscale.images.tiff_write import write_tiff

            write_tiff(file, picture, frames)
        case formats.PNM:
            _write_pnm(file, picture.pages[0], next(iter(frames)).bands)
        case formats.GIF:
            _write_gif(file, picture, _whole(picture, frames))
        case _:
            _write_with_pillow(file, picture, _whole(picture, frames))


def _whole(
    picture: Description, frames: Iterable[FrameBands]
) -> Iterator[tuple[Image.Image, float]]:
    """Each frame, gathered straight into Pillow's memory so that it exists only once."""
    for bands, milliseconds in frames:
        whole, top = None, 0
        for strip in in_strips(bands, 64):
            piece = to_pillow(strip if picture.format.grey else as_colour(strip))
            whole = whole or Image.new(piece.mode, picture.pages[0].size, None)
            whole.paste(piece, (0, top))
            top += len(strip)
        assert whole
        yield whole, milliseconds


def _write_with_pillow(
    file: BinaryIO, picture: Description, frames: Iterable[tuple[Image.Image, float]]
) -> None:
    kind, page = picture.format, picture.pages[0]
    (first, *others), durations = zip(*frames, strict=True)
    metadata = page.metadata
    stated = {
        "icc_profile": metadata.icc,
        "exif": metadata.exif,
        "xmp": metadata.xmp,
        "dpi": metadata.dpi,
    }
    options: dict[str, Any] = {name: value for name, value in stated.items() if value}
    if kind in _DEFAULT_QUALITY:
        options |= {
            "quality": int(picture.quality or _DEFAULT_QUALITY[kind]),
            "subsampling": "4:4:4",
        }
    if others:
        options |= {"save_all": True, "append_images": others, "loop": picture.plays}
        options["duration"] = [round(milliseconds) for milliseconds in durations]
    match kind:
        case formats.JPEG:
            options |= {"comment": metadata.comment, "extra": _iptc_segment(metadata.iptc)}
        case formats.WEBP if not picture.lossy:
            options |= {"lossless": True, "quality": 25, "method": 1}  # here they set the effort
        case formats.AVIF:
            options["subsampling"] = "4:0:0" if page.channels < 3 else "4:4:4"
            options |= {"speed": 8, "advanced": {"alpha:lossless": "1"} if page.alpha else None}
        case formats.ICO:
            options["sizes"] = [page.size]
    first.save(file, kind.name, **options)


def _iptc_segment(iptc: bytes | None) -> bytes:
    """Photoshop's segment with this resource alone; its others include a thumbnail."""
    if not iptc:
        return b""
    body = (
        b"Photoshop 3.0\x008BIM"
        + struct.pack(">HHI", IPTC_RESOURCE, 0, len(iptc))
        + iptc
        + bytes(len(iptc) % 2)
    )
    return b"\xff\xed" + struct.pack(">H", len(body) + 2) + body


def _write_gif(
    file: BinaryIO, picture: Description, frames: Iterable[tuple[Image.Image, float]]
) -> None:
    """Frame by frame: Pillow's `save` would hold them all, and merge those that repeat."""
    from PIL import GifImagePlugin

    for index, (frame, milliseconds) in enumerate(frames):
        # No dithering, which flickers in an animation.
        indexed = frame.convert("RGB").quantize(_GIF_CLEAR, dither=Image.Dither.NONE)
        palette = indexed.getpalette() or []
        indexed.putpalette(palette + [0] * (768 - len(palette)))
        options: dict[str, Any] = {"duration": round(milliseconds, -1), "include_color_table": True}
        if frame.has_transparency_data:
            indexed.paste(_GIF_CLEAR, mask=frame.getchannel("A").point(lambda a: 255 * (a < 128)))
            options |= {"transparency": _GIF_CLEAR, "disposal": 2}
        if index == 0:
            indexed.info["version"] = b"89a"
            repeats = {} if picture.plays == 1 else {"loop": min(max(picture.plays - 1, 0), 0xFFFF)}
            file.writelines(GifImagePlugin.getheader(indexed, info=repeats)[0])
        data = GifImagePlugin.getdata(indexed, **options)
        file.writelines(data)
        data.clear()  # a class holds this list until the collector runs
    file.write(b";")


def _write_pnm(file: BinaryIO, page: Page, bands: Iterable[Pixels]) -> None:
    file.write(
        b"P%d\n%d %d\n%d\n" % (5 if page.channels == 1 else 6, *page.size, peak_of(page.dtype))
    )
    for band in bands:
        file.write(np.ascontiguousarray(band, band.dtype.newbyteorder(">")).data)
