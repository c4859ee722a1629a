"""TIFF: describing its pages, and writing them strip by strip."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import tifffile
from isal import isal_zlib
from PIL import Image
from PIL.ExifTags import IFD, Base
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from upscale.errors import UpscaleError
from upscale.images import formats
from upscale.images.bands import in_strips
from upscale.images.description import Description, FrameBands, Page, upright_page
from upscale.images.formats import RAW_ADVICE
from upscale.images.metadata import parsed_exif
from upscale.images.pixels import Pixels

_Photometric = tifffile.PHOTOMETRIC
_TEXT_TAGS = (
    Base.ImageDescription,
    Base.Make,
    Base.Model,
    Base.Software,
    Base.DateTime,
    Base.Artist,
    Base.Copyright,
)
_DIRECTORIES = (IFD.Exif, IFD.GPSInfo)
_XMP = 700
_PER_INCH = {tifffile.RESUNIT.INCH: 1, tifffile.RESUNIT.CENTIMETER: 2.54}
_STRIP_BYTES = 1 << 18
_CLASSIC_BYTES = 3_500_000_000  # with room for data that does not compress


def describe_tiff(file: BinaryIO) -> Description:
    with tifffile.TiffFile(file, name="picture") as tiff:
        stored = [page.aspage() for page in tiff.pages]
        first = stored[0]
        sensor = (_Photometric.CFA, _Photometric.LINEAR_RAW)
        if first.is_dng or any(
            page.aspage().photometric in sensor for page in [first, *(first.pages or [])]
        ):
            raise UpscaleError(RAW_ADVICE)
        if _next_page_offset(file, tiff):
            raise EOFError("it ends before its last page")
        full = [
            (i, page) for i, page in enumerate(stored) if not (page.is_reduced or page.is_mask)
        ] or [(0, first)]
        pages = tuple(
            replace(_describe_page(file, tiff, page), index=index) for index, page in full
        )
        return Description(
            formats.TIFF, pages, lossy=first.compression == tifffile.COMPRESSION.JPEG
        )


def _next_page_offset(file: BinaryIO, tiff: tifffile.TiffFile) -> int:
    """Zero in a whole file. tifffile itself only logs a chain of pages that breaks off."""
    file.seek(tiff.pages.next_page_offset or 0)
    offset: int = struct.unpack(tiff.tiff.offsetformat, file.read(tiff.tiff.offsetsize))[0]
    return offset


def _describe_page(file: BinaryIO, tiff: tifffile.TiffFile, page: tifffile.TiffPage) -> Page:
    kind = np.dtype(page.dtype)
    dtype = "float32" if kind.kind == "f" else "uint8" if kind.kind == "b" else kind.name
    colours = 1 if page.photometric in (_Photometric.MINISBLACK, _Photometric.MINISWHITE) else 3
    if page.photometric in (_Photometric.PALETTE, _Photometric.CIELAB):
        dtype = "uint8"
    if dtype not in ("uint8", "uint16", "float32") or len(page.extrasamples) > 1:
        raise UpscaleError(
            f"it holds {page.samplesperpixel} channels of {kind}; "
            "save it as grey, RGB or RGBA of 8 or 16 bits"
        )
    stored = Image.Exif()
    stored.bigtiff, stored.endian = tiff.is_bigtiff, tiff.byteorder
    stored.load_from_fp(file, page.offset)
    kept = {Base.Orientation, *_TEXT_TAGS, *_DIRECTORIES}
    if page.is_shaped or page.is_imagej or page.is_ome:
        kept.remove(Base.ImageDescription)  # these programs keep the dimensions there
    for tag in stored.keys() - kept:
        del stored[tag]
    info: dict[str, Any] = {"icc_profile": page.iccprofile, "xmp": page.tags.valueof(_XMP)}
    if "XResolution" in page.tags and page.resolutionunit in _PER_INCH:
        info["dpi"] = [
            value * _PER_INCH[tifffile.RESUNIT(page.resolutionunit)] for value in page.resolution
        ]
    if page.photometric == _Photometric.CIELAB:
        del info["icc_profile"]
    size, channels = (page.imagewidth, page.imagelength), colours + len(page.extrasamples)
    return upright_page(
        size, channels, dtype, info, stored, cmyk=page.photometric == _Photometric.SEPARATED
    )


def write_tiff(file: BinaryIO, picture: Description, frames: Iterable[FrameBands]) -> None:
    import imageio.v3 as iio

    big = (
        sum(page.pixels * page.channels * page.bits // 8 for page in picture.pages) > _CLASSIC_BYTES
    )
    imopen: Any = iio.imopen  # imageio's annotations leave out its plugins' own options
    with imopen(
        file, "w", plugin="tifffile", extension=".tif", bigtiff=big, byteorder="<"
    ) as writer:
        for page, (bands, _) in zip(picture.pages, frames, strict=True):
            (width, height), metadata = page.size, page.metadata
            rows = max(_STRIP_BYTES // (width * page.channels * page.bits // 8), 1)
            exif = parsed_exif(metadata.exif)
            # Pillow reads text as Latin-1, so this gives back the bytes that it read.
            texts = {
                t: exif[t].encode("latin-1", "replace")
                for t in _TEXT_TAGS
                if isinstance(exif.get(t), str)
            }
            tags: list[tuple[int, str, int, object]] = [
                (t, "s", 0, text) for t, text in texts.items()
            ]
            tags += [(_XMP, "B", len(metadata.xmp), metadata.xmp)] if metadata.xmp else []
            tags += [(tag - 1, "Q" if big else "I", 1, 0) for tag in _DIRECTORIES if tag in exif]
            writer.write(
                [_strips(bands, rows)],
                is_batch=True,
                shape=(height, width, page.channels) if page.channels > 1 else (height, width),
                dtype=page.dtype,
                photometric="rgb" if page.channels > 2 else "minisblack",
                planarconfig="contig" if page.channels > 1 else None,
                extrasamples=["unassalpha"] if page.alpha else None,
                compression="zlib",
                predictor=page.dtype != "float32",
                rowsperstrip=rows,
                resolution=metadata.dpi,
                resolutionunit="inch" if metadata.dpi else None,
                iccprofile=metadata.icc,
                extratags=tags,
                software=False,
                metadata=None,
            )
    _append_exif_directories(file, picture)


def _strips(bands: Iterable[Pixels], rows: int) -> Iterator[bytes]:
    for strip in in_strips(bands, rows):
        stored = np.array(strip, strip.dtype.newbyteorder("<"), order="C")
        if strip.dtype.kind == "u":
            stored[:, 1:] -= strip[:, :-1]  # TIFF's horizontal predictor
        yield isal_zlib.compress(stored.data, 1)


def _append_exif_directories(file: BinaryIO, picture: Description) -> None:
    """tifffile writes no EXIF directory, so a tag numbered one lower holds each one's place."""
    file.seek(0)
    head = file.read(4)
    file.seek(0)
    with tifffile.TiffFile(file, name="picture") as tiff:
        for page, stored in zip(picture.pages, tiff.pages, strict=True):
            exif = parsed_exif(page.metadata.exif)
            for tag in exif.keys() & _DIRECTORIES:
                directory = ImageFileDirectory_v2(
                    head + bytes(12 if tiff.is_bigtiff else 4), group=tag
                )
                directory.update(
                    {key: value for key, value in exif.get_ifd(tag).items() if key != IFD.Interop}
                )
                offset = file.seek(0, 2) + file.tell() % 2
                file.seek(offset)
                file.write(directory.tobytes(offset))
                place = stored.aspage().tags[tag - 1]
                file.seek(place.offset)
                file.write(
                    struct.pack(
                        "<HHQQ" if tiff.is_bigtiff else "<HHII", tag, place.dtype, 1, offset
                    )
                )
