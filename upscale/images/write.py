"""Encodes a result that arrives as bands of rows."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from upscale.images import formats
from upscale.images.bands import in_strips
from upscale.images.description import Description, FrameBands, Page
from upscale.images.gif_write import write_gif
from upscale.images.metadata import IPTC_RESOURCE
from upscale.images.pixels import Pixels, as_colour, peak_of, to_pillow
from upscale.images.png import write_png

_DEFAULT_QUALITY = {formats.JPEG: 95, formats.WEBP: 95, formats.AVIF: 90}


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
            write_gif(file, picture, _whole(picture, frames))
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


def _write_pnm(file: BinaryIO, page: Page, bands: Iterable[Pixels]) -> None:
    file.write(
        b"P%d\n%d %d\n%d\n" % (5 if page.channels == 1 else 6, *page.size, peak_of(page.dtype))
    )
    for band in bands:
        file.write(np.ascontiguousarray(band, band.dtype.newbyteorder(">")).data)
