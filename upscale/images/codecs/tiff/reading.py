"""Describing and decoding a TIFF's pages."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

import imagecodecs
import numpy as np
import tifffile
from PIL.ExifTags import Base
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from upscale.images.codecs import RAW_ADVICE
from upscale.images.codecs.tiff.writing import DESCRIPTIVE_TAGS, DIRECTORIES, XMP_TAG
from upscale.images.colour import from_cmyk, from_lab
from upscale.images.description import Description, Page, upright_page
from upscale.images.exif import Exif
from upscale.images.format import DamagedError, Format
from upscale.images.jpeg_stream import END, START, stream_of
from upscale.images.orientation import Orientation
from upscale.images.pixels import Pixels, as_type, peak_of, unpremultiplied, widened
from upscale.system.errors import UpscaleError

_SAMPLES = {
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_FAX = (COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4)
_SENSOR_DATA = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_GEOMETRY_TAGS = (Base.Orientation, Base.XResolution, Base.YResolution, Base.ResolutionUnit)


def describe_tiff(file: BinaryIO, kind: Format) -> Description:
    with tifffile.TiffFile(file, name="picture") as tiff:
        stored = [page.aspage() for page in tiff.pages]
        first = stored[0]
        if first.is_dng or any(
            p.aspage().photometric in _SENSOR_DATA for p in [first, *(first.pages or [])]
        ):
            raise UpscaleError(RAW_ADVICE)
        _check_complete(file, tiff, stored)
        full = [i for i, page in enumerate(stored) if not (page.is_reduced or page.is_mask)] or [0]
        for page in (stored[index] for index in full):
            if page.photometric not in _SAMPLES:
                raise kind.unsupported("this colour space")
            if page.compression not in tifffile.TIFF.DECOMPRESSORS:
                raise kind.unsupported("this compression")
        pages = tuple(replace(_describe_page(file, tiff, stored[i]), index=i) for i in full)
        others = any(_extra_samples(stored[page.index]) > page.alpha for page in pages)
        left_out = ("its channels beyond colour and alpha are left out",) * others
        return Description(
            kind, pages, lossy=first.compression == COMPRESSION.JPEG, left_out=left_out
        )


def decode_tiff(file: BinaryIO, picture: Description) -> Iterator[Pixels]:
    with tifffile.TiffFile(file, name="picture") as tiff:
        for page in picture.pages:
            stored = tiff.pages[page.index].aspage()
            _check_strips(file, stored)
            if stored.photometric == PHOTOMETRIC.YCBCR and stored.compression != COMPRESSION.JPEG:
                yield _through_libtiff(file, page)
            else:
                yield as_type(_colours(stored, page), page.dtype)


def _check_complete(
    file: BinaryIO, tiff: tifffile.TiffFile, pages: list[tifffile.TiffPage]
) -> None:
    """tifffile only logs a broken chain of pages, and leaves missing tiles black."""
    file.seek(tiff.pages.next_page_offset or 0)
    (next_page,) = struct.unpack(tiff.tiff.offsetformat, file.read(tiff.tiff.offsetsize))
    ends = [
        sum(piece)
        for page in pages
        if not page.is_contiguous  # which tifffile reads by its size, whatever the counts claim
        for piece in zip(page.dataoffsets, page.databytecounts, strict=True)
    ]
    ends += [page.dataoffsets[0] + page.nbytes for page in pages if page.is_contiguous]
    if next_page or max(ends, default=0) > file.seek(0, 2):
        raise DamagedError


def _check_strips(file: BinaryIO, page: tifffile.TiffPage) -> None:
    """The decoders of these compressions make up whatever is missing."""
    if page.compression not in (COMPRESSION.JPEG, *_FAX):
        return
    tables = (page.jpegtables or b"").removesuffix(END)
    for offset, count in zip(page.dataoffsets, page.databytecounts, strict=True):
        file.seek(offset)
        strip = file.read(count)
        if page.compression in _FAX and strip.endswith(bytes(64)):
            raise DamagedError
        if page.compression == COMPRESSION.JPEG and strip:
            stream_of(tables + strip.removeprefix(START) if tables else strip).check_whole()


def _extra_samples(page: tifffile.TiffPage) -> int:
    return page.samplesperpixel - _SAMPLES[PHOTOMETRIC(page.photometric)]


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
    alpha = _extra_samples(page) > 0 and page.extrasamples[:1] != (EXTRASAMPLE.UNSPECIFIED,)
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


def _colours(stored: tifffile.TiffPage, page: Page) -> Pixels:
    """From the samples as they are stored to grey or RGB, and alpha."""
    planes = stored.asarray(squeeze=False)[:, 0]  # separate samples, rows, columns, joined samples
    samples = np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1)
    samples = samples[..., : _SAMPLES[PHOTOMETRIC(stored.photometric)] + page.alpha]
    peak = 1 if samples.dtype.kind == "f" else 2 ** int(np.max(stored.bitspersample)) - 1
    if stored.photometric == PHOTOMETRIC.PALETTE:
        palette = np.asarray(stored.colormap).T
        palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
        colours = palette[samples[..., 0].astype(np.uint16)]
        return np.dstack([colours, widened(samples[..., 1:], peak, np.uint8)])
    if stored.photometric == PHOTOMETRIC.CIELAB:
        return from_lab(samples)
    if isinstance(stored.bitspersample, tuple):  # tifffile has widened each, as for RGB565
        peak = peak_of(samples.dtype)
    # Floats may overshoot, and are checked later.
    pixels = samples.astype(np.float32) if page.bits > 16 else widened(samples, peak, page.dtype)
    if stored.photometric == PHOTOMETRIC.MINISWHITE:
        pixels[..., 0] = peak_of(page.dtype) - pixels[..., 0]
    if page.alpha and stored.extrasamples[:1] == (EXTRASAMPLE.ASSOCALPHA,):
        pixels = unpremultiplied(pixels)
    return from_cmyk(pixels, page.cmyk_profile) if page.cmyk else pixels


def _through_libtiff(file: BinaryIO, page: Page) -> Pixels:
    """tifffile cannot undo the subsampling of colour, outside of JPEG."""
    file.seek(0)
    pixels = imagecodecs.tiff_decode(file.read(), page.index, asrgb=True)[..., : page.channels]
    turn = page.orientation  # libtiff has applied its flips, on the axes that are shown
    flips = (turn.mirrored, turn.upside_down) if turn.transposed else turn[:2]
    return as_type(Orientation(*flips).view(pixels), page.dtype)
