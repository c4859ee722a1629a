"""Describing and decoding a TIFF's pages."""

import contextlib
import io
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import tifffile
from PIL import Image
from PIL.ExifTags import Base
from tifffile import COMPRESSION, PHOTOMETRIC

from upscale.errors import UpscaleError
from upscale.images import formats
from upscale.images.colour import from_cmyk
from upscale.images.description import Description, Page, upright_page
from upscale.images.exif import Exif
from upscale.images.pixels import Pixels, as_colour, as_type, from_pillow, quantised
from upscale.images.tiff_write import DESCRIPTIVE_TAGS, DIRECTORIES, XMP_TAG
from upscale.images.vips import vips

_SAMPLES = {
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.SEPARATED: 4,
}
_SENSOR_DATA = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_GEOMETRY_TAGS = (Base.Orientation, Base.XResolution, Base.YResolution, Base.ResolutionUnit)


def describe_tiff(file: BinaryIO) -> Description:
    with tifffile.TiffFile(file, name="picture") as tiff:
        stored = [page.aspage() for page in tiff.pages]
        first = stored[0]
        if first.is_dng or any(
            p.aspage().photometric in _SENSOR_DATA for p in [first, *(first.pages or [])]
        ):
            raise UpscaleError(formats.RAW_ADVICE)
        _check_complete(file, tiff, stored)
        full = [i for i, page in enumerate(stored) if not (page.is_reduced or page.is_mask)] or [0]
        pages = tuple(replace(_describe_page(file, tiff, stored[i]), index=i) for i in full)
        others = any(_extra_samples(stored[page.index]) > page.alpha for page in pages)
        left_out = ("its channels beyond colour and alpha are left out",) * others
        return Description(
            formats.TIFF, pages, lossy=first.compression == COMPRESSION.JPEG, left_out=left_out
        )


def decode_tiff(data: bytes, picture: Description) -> Iterator[Pixels]:
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        for page in picture.pages:
            pixels = np.atleast_3d(_samples(data, tiff.pages[page.index].aspage(), page))
            if pixels.dtype.kind == "f" and page.dtype != "float32":  # alpha was premultiplied
                pixels = quantised(pixels, page.dtype)
            if page.cmyk:
                pixels = from_cmyk(pixels[..., : page.channels + 1], page.cmyk_profile)
            # A palette of greys comes as grey.
            yield as_type(
                (as_colour(pixels) if page.channels > 2 else pixels)[..., : page.channels],
                page.dtype,
            )


def _check_complete(
    file: BinaryIO, tiff: tifffile.TiffFile, pages: list[tifffile.TiffPage]
) -> None:
    """tifffile only logs a broken chain of pages, and libvips leaves missing tiles black."""
    file.seek(tiff.pages.next_page_offset or 0)
    (next_page,) = struct.unpack(tiff.tiff.offsetformat, file.read(tiff.tiff.offsetsize))
    ends = (
        sum(piece)
        for page in pages
        for piece in zip(page.dataoffsets, page.databytecounts, strict=True)
    )
    if next_page or max(ends) > file.seek(0, 2):
        raise EOFError("it ends early")


def _extra_samples(page: tifffile.TiffPage) -> int:
    return page.samplesperpixel - _SAMPLES.get(PHOTOMETRIC(page.photometric), 3)


def _describe_page(file: BinaryIO, tiff: tifffile.TiffFile, page: tifffile.TiffPage) -> Page:
    kind, lab = np.dtype(page.dtype), page.photometric == PHOTOMETRIC.CIELAB
    dtype = "float32" if kind.kind == "f" else kind.name
    if kind.kind == "b" or page.photometric == PHOTOMETRIC.PALETTE:
        dtype = "uint8"
    elif lab and kind.kind != "f":
        dtype = f"uint{8 * kind.itemsize}"  # its own samples may be signed
    if dtype not in ("uint8", "uint16", "float32"):
        raise UpscaleError(
            f"its pixels are {kind}; save it with 8 or 16 unsigned bits, or as floats"
        )
    grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    alpha = _extra_samples(page) > 0 and page.extrasamples[:1] != (
        tifffile.EXTRASAMPLE.UNSPECIFIED,
    )
    kept = {*_GEOMETRY_TAGS, *DESCRIPTIVE_TAGS, *DIRECTORIES}
    if page.is_shaped or page.is_imagej or page.is_ome:
        kept.remove(Base.ImageDescription)  # these programs keep the dimensions there
    tags = Exif(order=tiff.byteorder, big=tiff.is_bigtiff).read(file, page.offset)
    exif = Exif({tag: tags[tag] for tag in tags.keys() & kept}, tiff.byteorder)
    info = {"icc_profile": None if lab else page.iccprofile, "xmp": page.tags.valueof(XMP_TAG)}
    size, channels = (page.imagewidth, page.imagelength), (1 if grey else 3) + alpha
    return upright_page(
        size, channels, dtype, info, exif, cmyk=page.photometric == PHOTOMETRIC.SEPARATED
    )


def _samples(data: bytes, stored: tifffile.TiffPage, page: Page) -> Pixels:
    """No one library decodes every kind of TIFF. libvips does most, at their full depth."""
    raw_ycbcr = stored.photometric == PHOTOMETRIC.YCBCR and stored.compression != COMPRESSION.JPEG
    if not raw_ycbcr:  # which libvips would take for RGB
        with contextlib.suppress(vips().Error):
            image = vips().Image.tiffload_buffer(
                data, page=page.index, fail_on="error", access="sequential"
            )
            if stored.photometric == PHOTOMETRIC.CIELAB:
                image = image.colourspace("rgb16" if page.bits > 8 else "srgb")
            return np.asarray(image.numpy())
    if page.bits > 8 and stored.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB):
        return np.moveaxis(stored.asarray(), 0, -1) if stored.axes[0] == "S" else stored.asarray()
    if page.bits > 8:
        raise UpscaleError("this kind of 16-bit TIFF cannot be read; save it as plain RGB")
    with Image.open(io.BytesIO(data), formats=["TIFF"]) as image:
        image.seek(page.index)
        return page.orientation.undone(np.asarray(image) if page.cmyk else from_pillow(image))
