"""What a file says about its picture, less the fields that upscaling makes false."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from PIL.ExifTags import Base

from upscale.images.exif import RATIONAL, SHORT, Directory, Entry, Exif

Chunk = tuple[bytes, bytes]
Dpi = tuple[float, float]

IPTC_RESOURCE = 1028  # its number among Photoshop's
_MOST_DPI = 65535
_INCH = 2
_PER_INCH: dict[float, float] = {_INCH: 1, 3: 2.54}
_SUBJECT_AREA = 0x9214
_FALSE_EXIF = {
    Base.Orientation,
    Base.ImageWidth,
    Base.ImageLength,
    Base.ExifImageWidth,
    Base.ExifImageHeight,
    Base.RelatedImageWidth,
    Base.RelatedImageLength,
    Base.SubjectLocation,
    _SUBJECT_AREA,
    Base.JpegIFOffset,
    Base.JpegIFByteCount,
    Base.StripOffsets,
    Base.StripByteCounts,
    Base.SubIFDs,
}
_FALSE_XMP = (
    rb"tiff:(?:Orientation|ImageWidth|ImageLength)|exif:Pixel[XY]Dimension|x[ma]p:Thumbnails"
    rb"|(?:hdrgm|HDRGainMap):\w+|G?Container:Directory|G?Camera:(?:MotionPhoto|MicroVideo)\w*"
    rb"|xmpNote:HasExtendedXMP"
)
_XMP_RESOLUTION = rb"tiff:(?:[XY]Resolution|ResolutionUnit)"


@dataclass(frozen=True)
class Metadata:
    icc: bytes | None = None
    colour_chunks: tuple[Chunk, ...] = ()  # PNG's gAMA, cHRM, sRGB and cICP
    exif: bytes | None = None
    xmp: bytes | None = None
    dpi: Dpi | None = None
    other_chunks: tuple[Chunk, ...] = ()  # PNG's text and pixel aspect
    iptc: bytes | None = None  # these two pass from JPEG to JPEG
    comment: bytes | None = None

    @classmethod
    def cleaned(cls, info: Mapping[Any, Any], exif: Exif, transposed: bool) -> Self:
        """From Pillow's `info`, for a picture that is about to be set upright and enlarged."""
        dpi = tuple(map(float, info.get("dpi") or _stated_dpi(exif)))
        metadata = cls(
            icc=info.get("icc_profile") or None,
            exif=Exif(_true_tags(exif.tags), exif.order).to_block(),
            xmp=_without(xmp_of(info), _FALSE_XMP),
            dpi=(dpi[0], dpi[1]) if dpi and all(1 < value <= _MOST_DPI for value in dpi) else None,
            iptc=info.get("photoshop", {}).get(IPTC_RESOURCE),
            comment=info.get("comment"),
        )
        if transposed and metadata.dpi and metadata.dpi[0] != metadata.dpi[1]:
            return metadata.with_dpi(metadata.dpi[::-1], in_exif=False)
        return metadata

    def stripped(self) -> Self:
        return type(self)(self.icc, self.colour_chunks)

    @property
    def is_bare(self) -> bool:
        """Whether it states nothing but colour and resolution."""
        resolution = {Base.XResolution, Base.YResolution, Base.ResolutionUnit}
        tags = Exif.parse(self.exif).tags.keys() - resolution
        return not (tags or self.xmp or self.other_chunks or self.iptc or self.comment)

    def with_dpi_in_exif(self) -> Self:
        """For the formats that have no other place for it."""
        return self.with_dpi(self.dpi, in_exif=True) if self.dpi else self

    def with_dpi(self, dpi: Dpi, in_exif: bool) -> Self:
        """Set it in every place that states it, so that no two disagree."""
        exif = Exif.parse(self.exif)
        if in_exif or Base.XResolution in exif.tags:
            for tag, value in zip((Base.XResolution, Base.YResolution), dpi, strict=True):
                exif.tags[tag] = Entry(RATIONAL, np.array([round(value * 100), 100]))
            exif.tags[Base.ResolutionUnit] = Entry(SHORT, np.array([_INCH]))
        chunks = tuple(chunk for chunk in self.other_chunks if chunk[0] != b"pHYs")
        xmp = _without(self.xmp, _XMP_RESOLUTION)
        return replace(self, dpi=dpi, exif=exif.to_block(), xmp=xmp, other_chunks=chunks)


def xmp_of(info: Mapping[Any, Any]) -> bytes:
    xmp: str | bytes = info.get("xmp") or b""
    return xmp.encode() if isinstance(xmp, str) else xmp


def _stated_dpi(exif: Exif) -> list[float]:
    factor = _PER_INCH.get(exif.number(Base.ResolutionUnit) or _INCH, 0)
    return [(exif.number(tag) or 0) * factor for tag in (Base.XResolution, Base.YResolution)]


def _true_tags(tags: Directory) -> Directory:
    kept = {t: _true_tags(value) if isinstance(value, dict) else value for t, value in tags.items()}
    return {tag: value for tag, value in kept.items() if value and tag not in _FALSE_EXIF}


def _without(xmp: bytes | None, names: bytes) -> bytes | None:
    """XMP may hold a property as an attribute or as an element."""
    if not xmp:
        return None
    xmp = re.sub(rb"""\s(?:%b)\s*=\s*(?:"[^"]*"|'[^']*')""" % names, b"", xmp)
    return re.sub(rb"<(%b)(?:\s[^>]*?)?(?:/>|>.*?</\1>)" % names, b"", xmp, flags=re.DOTALL)
