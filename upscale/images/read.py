"""Decodes a picture file into upright pixels, at their full depth."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from upscale.errors import UpscaleError
from upscale.images import formats
from upscale.images.animation import composited, decode_frames
from upscale.images.colour import from_cmyk, to_srgb
from upscale.images.description import Description, Frame, Page
from upscale.images.gif_read import gif_pieces
from upscale.images.inspect import decoding, inspect, open_heic, open_with_pillow, pnm_peak
from upscale.images.pixels import (
    Pixels,
    as_colour,
    as_type,
    check_float_range,
    from_pillow,
    on_white,
    peak_of,
    quantised,
)
from upscale.images.vips import vips

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_ROUNDING = 0.01  # a float file beyond 0..1 by more than this would lose its highlights


def read_frames(path: Path, picture: Description) -> Iterator[Frame]:
    """Each page or frame in turn, exactly as `picture` describes it."""
    with decoding(), path.open("rb") as file:
        for page, (pixels, milliseconds) in zip(
            picture.each_frame, _decoded(file, picture), strict=True
        ):
            pixels = page.orientation.view(np.atleast_3d(pixels))
            if pixels.shape != (*page.size[::-1], page.channels) or pixels.dtype != page.dtype:
                raise ValueError("its pixels are not what its header says")
            if page.dtype == "float32":
                check_float_range(pixels, _ROUNDING)
            yield Frame(pixels, milliseconds)


def read_rgb(path: Path, in_srgb: bool = False) -> NDArray[np.uint8]:
    """A file's first picture as 8-bit RGB. Scoring and training take its numbers as they are."""
    try:
        picture = inspect(path)
        pixels = next(read_frames(path, picture)).pixels
        if in_srgb and (icc := picture.pages[0].metadata.icc):
            with decoding():
                pixels = to_srgb(pixels, icc)
    except UpscaleError as error:
        raise UpscaleError(f"{path}: {error}") from error
    return np.ascontiguousarray(as_type(as_colour(on_white(pixels)), np.uint8))


def _decoded(file: BinaryIO, picture: Description) -> Iterator[Frame]:
    kind, page = picture.format, picture.pages[0]
    if kind is formats.GIF:
        yield from composited(gif_pieces(file), page.size, _MODES[page.channels])
    elif picture.frames > 1:
        yield from decode_frames(open_with_pillow(file), picture.frames, _MODES[page.channels])
    elif kind is formats.TIFF:
        from upscale.images.tiff_read import decode_tiff

        yield from map(Frame, decode_tiff(file.read(), picture))
    elif kind is formats.HEIC:
        yield Frame(_heic(file, page))
    elif kind is formats.AVIF and page.bits > 8:
        yield Frame(_deep_avif(file, page))
    elif kind is formats.PNM and page.bits == 16 and page.channels == 3:
        yield Frame(_deep_ppm(file))
    elif kind is formats.PNG and (page.bits > 8 or page.channels == 2):
        # Pillow cuts 16-bit colour to 8 bits, and misreads the colour key of some greys.
        yield Frame(
            vips().Image.pngload_buffer(file.read(), fail_on="error", unlimited=True).numpy()
        )
    elif kind is formats.JPEG:
        yield Frame(_jpeg(file, page))
    else:
        image = open_with_pillow(file)
        pixels = from_pillow(image)
        if kind is formats.PNG:
            _check_png_rows(file, image)
        yield Frame(pixels)


def _check_png_rows(file: BinaryIO, image: Image.Image) -> None:
    """Pillow leaves rows at zero where data stops early. Interlacing ends on either of the last."""
    foot = np.asarray(image.crop((0, max(image.height - 2, 0), *image.size)))
    if not all(row.any() for row in foot):
        file.seek(0)
        options = {"fail_on": "truncated", "unlimited": True, "access": "sequential"}
        vips().Image.pngload_buffer(file.read(), **options).avg()


def _jpeg(file: BinaryIO, page: Page) -> Pixels:
    """libjpeg fills in where data stops before an end marker, and Pillow does not tell."""
    image = open_with_pillow(file)
    pixels = np.asarray(image)
    if page.cmyk or image.info.get("progressive") or (pixels[-1, -1] == 128).all():
        file.seek(0)
        try:
            vips().Image.jpegload_buffer(file.read(), fail_on="warning", access="sequential").avg()
        except vips().Error as error:
            if "premature end" in str(error).lower():
                raise EOFError("its picture data ends early") from error
    return from_cmyk(pixels, page.cmyk_profile) if page.cmyk else pixels


def _heic(file: BinaryIO, page: Page) -> Pixels:
    heic = open_heic(file)
    pixels = np.array(heic[heic.primary_index])
    if page.bits > 8:
        pixels = _widened(pixels, 2 ** heic.info["bit_depth"] - 1)
    if heic.premultiplied_alpha:
        cover = np.maximum(pixels[..., -1:], 1) / np.float32(peak_of(pixels.dtype))
        pixels[..., :-1] = quantised(pixels[..., :-1] / cover, pixels.dtype)
    return pixels


def _deep_avif(file: BinaryIO, page: Page) -> Pixels:
    image = vips().Image.heifload_buffer(file.read(), fail_on="error")
    bits = image.get("bits-per-sample")
    pixels = _widened(np.atleast_3d(image.numpy()) >> (16 - bits), 2**bits - 1)
    pixels = pixels[..., [0, -1][: page.channels]] if page.channels < 3 else pixels
    return page.orientation.undone(pixels)  # libheif has turned it already


def _deep_ppm(file: BinaryIO) -> Pixels:
    """Pillow finds the header's end, but would cut the values to 8 bits."""
    image: Any = open_with_pillow(file)
    tile, shape = image.tile[0], (image.height, image.width, 3)
    file.seek(tile.offset)
    if tile.codec_name == "ppm_plain":
        values = np.array(re.sub(rb"#.*", b"", file.read()).split(), np.uint16)
    else:
        values = np.frombuffer(file.read(), ">u2", np.prod(shape))
    return _widened(values.reshape(shape), pnm_peak(image))


def _widened(values: Pixels, peak: int) -> Pixels:
    return quantised(values * np.float32(65535 / peak), np.uint16)
