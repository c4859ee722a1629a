"""What a file says about its picture, less the fields that upscaling makes false."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from PIL import Image
from PIL.ExifTags import IFD, Base
from PIL.TiffImagePlugin import IFDRational

Chunk = tuple[bytes, bytes]

EXIF_PREFIX = b"Exif\0\0"
MOST_DPI = 65535
_FALSE_EXIF = {
    *(
        Base.Orientation,
        Base.ImageWidth,
        Base.ImageLength,
        Base.ExifImageWidth,
        Base.ExifImageHeight,
    ),
    *(
        Base.RelatedImageWidth,
        Base.RelatedImageLength,
        Base.SubjectLocation,
        0x9214,
    ),  # subject area
    *(
        Base.JpegIFOffset,
        Base.JpegIFByteCount,
        Base.StripOffsets,
        Base.StripByteCounts,
        Base.SubIFDs,
    ),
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
    exif: bytes | None = None  # with EXIF_PREFIX
    xmp: bytes | None = None
    dpi: tuple[float, float] | None = None
    other_chunks: tuple[Chunk, ...] = ()  # PNG's text and pixel aspect

    @classmethod
    def cleaned(cls, info: Mapping[str, Any], exif: Image.Exif, transposed: bool) -> Self:
        """From Pillow's `info`, for a picture that is about to be set upright and enlarged."""
        dpi = tuple(map(float, info.get("dpi", ())))[:: -1 if transposed else 1]
        xmp = info.get("xmp")
        return cls(
            icc=info.get("icc_profile") or None,
            exif=_exif_bytes(exif),
            xmp=_without(xmp.encode() if isinstance(xmp, str) else xmp, _FALSE_XMP),
            dpi=(dpi[0], dpi[1]) if dpi and all(1 < value <= MOST_DPI for value in dpi) else None,
        )

    def stripped(self) -> Self:
        return type(self)(self.icc, self.colour_chunks)

    def with_dpi(self, dpi: tuple[float, float], in_exif: bool) -> Self:
        """Set it in every place that states it, so that no two disagree."""
        exif = parsed_exif(self.exif)
        if in_exif or Base.XResolution in exif:
            exif[Base.XResolution], exif[Base.YResolution] = (
                IFDRational(round(d * 100), 100) for d in dpi
            )
            exif[Base.ResolutionUnit] = 2  # inches
        chunks = tuple(chunk for chunk in self.other_chunks if chunk[0] != b"pHYs")
        xmp = _without(self.xmp, _XMP_RESOLUTION)
        return replace(self, dpi=dpi, exif=_exif_bytes(exif), xmp=xmp, other_chunks=chunks)


def parsed_exif(data: bytes | None) -> Image.Exif:
    exif = Image.Exif()
    with contextlib.suppress(Exception):  # broken EXIF is common, and the picture is still good
        exif.load(data or b"")
    return exif


def _exif_bytes(exif: Image.Exif) -> bytes | None:
    """Writing it anew also leaves out the thumbnail, which lies in a directory of its own."""

    def true_tags(tags: Mapping[int, Any], parents: tuple[int, ...]) -> dict[int, Any]:
        kept = {}
        for tag in tags.keys() - _FALSE_EXIF:
            # Cameras write values of the wrong type. Those alone are left out.
            with contextlib.suppress(Exception):
                if tag in (IFD.Exif, IFD.GPSInfo, IFD.Interop):
                    if tag not in parents and (
                        inner := true_tags(exif.get_ifd(tag), (*parents, tag))
                    ):
                        kept[tag] = inner
                else:
                    trial = {tag: tags[tag]}
                    for parent in reversed(parents):
                        trial = {parent: trial}
                    encoded(trial)
                    kept[tag] = tags[tag]
        return kept

    def encoded(tags: dict[int, Any]) -> bytes:
        fresh = Image.Exif()
        fresh.endian = exif.endian  # maker notes rely on it
        fresh.update(tags)
        return fresh.tobytes()

    tags = true_tags(exif, ())
    return encoded(tags) if tags else None


def _without(xmp: bytes | None, names: bytes) -> bytes | None:
    """XMP may hold a property as an attribute or as an element."""
    if not xmp:
        return None
    xmp = re.sub(rb"""\s(?:%b)\s*=\s*(?:"[^"]*"|'[^']*')""" % names, b"", xmp)
    return re.sub(rb"<(%b)(?:\s[^>]*?)?(?:/>|>.*?</\1>)" % names, b"", xmp, flags=re.DOTALL)
