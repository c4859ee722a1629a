"""JPEG XL. pyjpegxl, an extra, reads headers and writes. imagecodecs decodes: it sees frames."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from upscale.images.bands import joined
from upscale.images.description import Description, Frame, FrameBands, upright_page
from upscale.images.exif import PREFIX, Exif
from upscale.images.format import Format
from upscale.images.metadata import Metadata
from upscale.images.pixels import widened
from upscale.system.errors import extra_module

_DEFAULT_QUALITY = 95
_EXIF_OFFSET = 4  # bytes at the start of the EXIF box, which say how many more to skip


class JpegXl(Format):
    name, extensions, signature = "JPEG XL", (".jxl",), rb"\xff\x0a|\0\0\0\x0cJXL "
    most_side, bits, metadata, bytes_to_encode = 2**30, 32, True, 48

    def check_installed(self) -> None:
        _library()

    def describe(self, file: BinaryIO) -> Description:
        header = _library().probe(file.read())
        bits, box = header.bits_per_sample, header.exif or b""
        exif = Exif.parse(box[_EXIF_OFFSET + int.from_bytes(box[:_EXIF_OFFSET]) :])
        linear = "_Lin" in _name_of(header.icc)  # in 8 bits, its shadows would band
        page = upright_page(
            (header.width, header.height),
            header.num_color_channels + header.has_alpha,
            "float32" if bits > 16 else "uint16" if bits > 8 or linear else "uint8",
            {"icc_profile": None if _is_srgb(header.icc) else header.icc, "xmp": header.xmp},
            exif.with_orientation(1),  # the decoder turns it
        )
        return Description(self, (page,))

    def decode(self, file: BinaryIO, picture: Description) -> Iterator[Frame]:
        import imagecodecs

        data, page = file.read(), picture.pages[0]
        values = imagecodecs.jpegxl_decode(data)
        if values.size != page.pixels * page.channels:
            raise self.unsupported("animation, or channels beyond colour and alpha")
        if values.dtype.kind == "f":  # a lossy file rings beyond its range
            values, peak = np.where(np.abs(values - 0.5) < 1.25, values.clip(0, 1), values), 1
        elif values.itemsize < page.bits // 8:
            values, peak = _library().decode_to_numpy(data, dtype="uint16")[1], 65535
        else:
            peak = 2 ** _library().probe(data).bits_per_sample - 1
        yield Frame(widened(values, peak, page.dtype))

    def write(self, file: BinaryIO, picture: Description, frames: Iterable[FrameBands]) -> None:
        page = picture.pages[0]
        pixels, metadata = joined(next(iter(frames)).bands, page.size[1]), page.metadata
        exif = metadata.exif and bytes(_EXIF_OFFSET) + metadata.exif.removeprefix(PREFIX)
        encoded = _library().encode_from_numpy(
            np.ascontiguousarray(pixels),
            lossless=not picture.lossy,
            quality=_distance(picture.quality or _DEFAULT_QUALITY),
            speed=_library().EncoderSpeed.Falcon,
            exif=exif,
            xmp=metadata.xmp,
        )
        file.write(encoded)

    def fitted_metadata(self, metadata: Metadata) -> Metadata:
        # pyjpegxl would put a profile where no other program looks.
        return replace(metadata, icc=None).with_dpi_in_exif()

    def other_losses(self, result: Description) -> dict[str, str]:
        icc = result.pages[0].metadata.icc
        return {"a colour profile": "it is converted to sRGB"} if icc and not _is_srgb(icc) else {}


def _is_srgb(icc: bytes | None) -> bool:
    return bool(re.match(r"sRGB(?!.*[Ll]inear)|Gra_D65_\w+_SRG", _name_of(icc)))


def _name_of(icc: bytes | None) -> str:
    """libjxl makes a profile for every file, and names it after its colour space."""
    from PIL import ImageCms

    with suppress(ImageCms.PyCMSError):
        return ImageCms.getProfileDescription(io.BytesIO(icc or b""))
    return ""


def _distance(quality: int) -> float:
    """libjxl measures loss as a distance, of which 1 is about JPEG's quality 90."""
    return 0.1 + (100 - quality) * 0.09


def _library() -> Any:
    return extra_module("pyjpegxl", "jxl", "JPEG XL")


FORMAT = JpegXl()
