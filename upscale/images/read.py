"""Decodes a picture file into upright pixels, at their full depth."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from upscale.errors import UpscaleError
from upscale.images import formats
from upscale.images.description import Description, Frame, Page
from upscale.images.inspect import PILLOW_FORMATS, decoding, inspect, open_heic, pnm_peak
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

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def read_frames(path: Path, picture: Description) -> Iterator[Frame]:
    """Each page or frame in turn, exactly as `picture` describes it."""
    with decoding():
        for page, (pixels, milliseconds) in zip(
            picture.each_frame, _decoded(path, picture), strict=True
        ):
            pixels = page.orientation.view(np.atleast_3d(pixels))
            if pixels.shape != (*page.size[::-1], page.channels) or pixels.dtype != page.dtype:
                raise ValueError("its pixels are not what its header says")
            if page.dtype == "float32":
                check_float_range(pixels)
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


def to_srgb(pixels: Pixels, icc: bytes) -> Pixels:
    """Convert grey, RGB or CMYK through its profile. Alpha stays."""
    vips, deep = _vips(), pixels.dtype != np.uint8
    pixels = as_type(pixels, np.uint16) if deep else pixels
    spaces = {b"CMYK": "cmyk", b"GRAY": "grey16" if deep else "b-w"}
    space = spaces.get(icc[16:20], "rgb16" if deep else "srgb")
    image = vips.Image.new_from_array(pixels, interpretation=space).copy()
    image.set_type(vips.GValue.blob_type, "icc-profile-data", icc)
    converted = image.icc_transform(
        "srgb", embedded=True, intent="perceptual", depth=16 if deep else 8
    )
    result: Pixels = np.atleast_3d(converted.numpy())
    return result[..., [1, -1][: pixels.shape[2]]] if pixels.shape[2] < 3 else result


def _decoded(path: Path, picture: Description) -> Iterator[Frame]:
    kind, first = picture.format, picture.pages[0]
    if picture.frames > 1:
        yield from _animation(path, picture)
    elif kind is formats.TIFF:
        data = path.read_bytes()
        for page in picture.pages:
            yield Frame(_tiff_page(data, page))
    elif kind is formats.HEIC:
        with path.open("rb") as file:
            heic = open_heic(file)
            pixels = np.asarray(heic[heic.primary_index])
            yield Frame(
                _widened(pixels, 2 ** heic.info["bit_depth"] - 1) if first.bits > 8 else pixels
            )
    elif kind is formats.AVIF and first.bits > 8:
        image = _vips().Image.heifload_buffer(path.read_bytes(), fail_on="error")
        bits = image.get("bits-per-sample")
        pixels = _widened(image.numpy() >> (16 - bits), 2**bits - 1)
        yield Frame(
            first.orientation.undone(
                pixels[..., [0, -1][: first.channels]] if first.channels < 3 else pixels
            )
        )
    elif kind is formats.PNG and (first.bits > 8 or first.channels == 2):
        # Pillow cuts 16-bit colour to 8 bits, and misreads the colour key of some greys.
        yield Frame(
            _vips().Image.pngload_buffer(path.read_bytes(), fail_on="error", unlimited=True).numpy()
        )
    else:
        yield Frame(_still(path, picture))


def _still(path: Path, picture: Description) -> Pixels:
    page = picture.pages[0]
    with Image.open(path, formats=list(PILLOW_FORMATS)) as image:
        if picture.format is formats.PNM and page.bits == 16 and page.channels == 3:
            return _deep_ppm(path, image)
        if picture.format is formats.JPEG:
            _check_complete(path, image)
        if page.cmyk:
            return _from_cmyk(np.asarray(image), page)
        return from_pillow(
            image.convert(_MODES[page.channels]) if picture.format is formats.GIF else image
        )


def _check_complete(path: Path, jpeg: Image.Image) -> None:
    """libjpeg fills in grey where data stops before an end marker, and Pillow does not tell."""
    corner = np.asarray(jpeg.crop((jpeg.width - 1, jpeg.height - 1, jpeg.width, jpeg.height)))
    if (corner == 128).all():
        try:
            _vips().Image.jpegload_buffer(
                path.read_bytes(), fail_on="warning", access="sequential"
            ).avg()
        except _vips().Error as error:
            if "premature end" in str(error).lower():
                raise EOFError("its picture data ends early") from error


def _animation(path: Path, picture: Description) -> Iterator[Frame]:
    import imageio.v3 as iio

    reader: Any  # imageio's annotations leave out its plugins' own options
    with path.open("rb") as file, iio.imopen(file, "r", plugin="pillow") as reader:
        hidden = reader.properties(index=...).n_images - picture.frames
        for index in range(hidden, hidden + picture.frames):
            pixels = reader.read(index=index, mode=_MODES[picture.pages[0].channels])
            yield Frame(pixels, reader.metadata(index=index).get("duration", 0))


def _tiff_page(data: bytes, page: Page) -> Pixels:
    image = _vips().Image.tiffload_buffer(
        data, page=page.index, fail_on="error", access="sequential"
    )
    if image.interpretation in ("lab", "labs", "labq"):
        image = image.colourspace("srgb")
    pixels: Pixels = np.atleast_3d(image.numpy())
    if pixels.dtype.kind == "f" and page.dtype != "float32":  # it has undone premultiplied alpha
        pixels = quantised(pixels, page.dtype)
    if page.cmyk:
        return _from_cmyk(pixels, page)
    pixels = (
        pixels.astype(np.float32) if pixels.dtype == np.float64 else as_type(pixels, page.dtype)
    )
    return as_colour(pixels) if page.channels > 2 else pixels  # a grey palette comes as grey


def _from_cmyk(pixels: Pixels, page: Page) -> Pixels:
    if page.cmyk_profile:
        return to_srgb(pixels, page.cmyk_profile)
    peak = peak_of(pixels.dtype)  # without a profile, the plain formula that browsers use
    colour = (peak - pixels[..., :3]) * (1 - pixels[..., 3:4] / np.float32(peak))
    return np.concatenate([quantised(colour, pixels.dtype), pixels[..., 4:]], axis=2)


def _deep_ppm(path: Path, image: Any) -> Pixels:
    """Pillow finds the header's end, but would cut the values to 8 bits."""
    tile, shape = image.tile[0], (image.height, image.width, 3)
    data = path.read_bytes()[tile.offset :]
    plain = tile.codec_name == "ppm_plain"
    values = (
        np.array(data.split(), np.uint16) if plain else np.frombuffer(data, ">u2", np.prod(shape))
    )
    return _widened(values.reshape(shape), pnm_peak(image))


def _widened(values: Pixels, peak: int) -> Pixels:
    return quantised(values * np.float32(65535 / peak), np.uint16)


@cache
def _vips() -> Any:
    import pyvips

    pyvips.cache_set_max(0)  # it would keep the last hundred pictures
    return pyvips
