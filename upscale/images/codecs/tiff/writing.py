"""Writes a TIFF strip by strip."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import tifffile
from isal import isal_zlib
from PIL.ExifTags import IFD, Base

from upscale.images.bands import in_strips
from upscale.images.description import Description, FrameBands
from upscale.images.exif import Entry, Exif
from upscale.images.metadata import Metadata
from upscale.images.pixels import Pixels
from upscale.system.threads import made_together

# In a TIFF, EXIF's first directory is shared with the tags that lay out the pixels.
DESCRIPTIVE_TAGS = {
    Base.DocumentName,
    Base.ImageDescription,
    Base.Make,
    Base.Model,
    Base.PageName,
    Base.Software,
    Base.DateTime,
    Base.Artist,
    Base.HostComputer,
    Base.Copyright,
    Base.Rating,
    *range(Base.XPTitle, Base.XPSubject + 1),
}
DIRECTORIES = (IFD.Exif, IFD.GPSInfo)
XMP_TAG = 700
_CLASSIC_TYPES = range(1, 13)
_STRIP_BYTES = 1 << 19
_CLASSIC_BYTES = 3_500_000_000  # with room for data that does not compress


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
            writer.write(
                [made_together(_deflated, in_strips(bands, rows), picture.threads)],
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
                extratags=list(_extra_tags(metadata, big)),
                software=False,
                metadata=None,
            )
    _append_exif_directories(file, picture)


def _extra_tags(metadata: Metadata, big: bool) -> Iterator[tuple[int, int | str, int, object]]:
    for tag, entry in Exif.parse(metadata.exif).tags.items():
        if tag in DIRECTORIES:
            yield tag - 1, "Q" if big else "I", 1, 0
        elif (
            tag in DESCRIPTIVE_TAGS
            and isinstance(entry, Entry)
            and entry.length
            and entry.type in _CLASSIC_TYPES
        ):
            yield (
                tag,
                entry.type,
                entry.length,
                entry.values.astype(entry.values.dtype.newbyteorder("<")).tobytes(),
            )
    if metadata.xmp:
        yield XMP_TAG, "B", len(metadata.xmp), metadata.xmp


def _deflated(strip: Pixels) -> bytes:
    stored = np.array(strip, strip.dtype.newbyteorder("<"), order="C")
    if strip.dtype.kind == "u":
        stored[:, 1:] -= strip[:, :-1]  # TIFF's horizontal predictor
    return isal_zlib.compress(stored.data, 1)


def _append_exif_directories(file: BinaryIO, picture: Description) -> None:
    """tifffile writes no EXIF directory, so a tag numbered one lower holds each one's place."""
    file.seek(0)
    with tifffile.TiffFile(file, name="picture") as tiff:
        for page, stored in zip(picture.pages, tiff.pages, strict=True):
            for tag, directory in Exif.parse(page.metadata.exif).tags.items():
                if isinstance(directory, dict):
                    offset = file.seek(file.seek(0, 2) + file.tell() % 2)
                    file.write(Exif(big=tiff.is_bigtiff).directory_bytes(directory, offset))
                    place = stored.aspage().tags[tag - 1]
                    file.seek(place.offset)
                    file.write(
                        struct.pack(
                            "<HHQQ" if tiff.is_bigtiff else "<HHII", tag, place.dtype, 1, offset
                        )
                    )
