"""JPEG: Huffman or arithmetic, lossy or lossless, of 8 bits or more. An MPO is one picture."""

import io
import struct
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import starmap
from typing import Any, BinaryIO

from upscale.images.bands import in_strips
from upscale.images.colour import from_cmyk
from upscale.images.description import Description, Frame, FrameBands
from upscale.images.jpeg_stream import stream_of
from upscale.images.jpeg_strips import joined_strips, strip_rows
from upscale.images.metadata import IPTC_RESOURCE, Metadata
from upscale.images.pillow_format import PillowFormat, page_of
from upscale.images.pixels import Pixels, peak_of, size_of, widened

_DEFAULT_QUALITY = 95
_SEGMENT_BYTES = 65500


class Jpeg(PillowFormat):
    name, extensions, signature = "JPEG", (".jpg", ".jpeg", ".jpe", ".jfif"), rb"\xff\xd8\xff"
    most_side, alpha, metadata = 65500, False, True
    bytes_to_encode = 0

    def describe(self, file: BinaryIO) -> Description:
        try:
            image, bits = self.open(file), 8
        except OSError:  # Pillow takes only 8 bits, but can read the rest of any header
            file.seek(0)
            data = bytearray(file.read())
            stream = stream_of(bytes(data))
            data[stream.precision_at] = 8
            image, bits = self.open(io.BytesIO(data)), stream.bits
        if image.info.get("jfif_unit") not in (1, 2):
            image.info.pop("dpi", None)  # EXIF's, or a 72 that Pillow made up
        page = page_of(image, dtype="uint16" if bits > 8 else "uint8")
        return Description(self, (page,), lossy=bool(image.quantization))

    def decode(self, file: BinaryIO, picture: Description) -> Iterator[Frame]:
        stream, page = stream_of(file.read()), picture.pages[0]
        if stream.hierarchical:
            raise self.unsupported("hierarchical coding")
        stream.check_whole()
        pixels = widened(stream.decoded(), 2**stream.bits - 1, page.dtype)
        if page.cmyk:  # Adobe stores inks inverted
            pixels = from_cmyk(peak_of(page.dtype) - pixels, page.cmyk_profile)
        yield Frame(pixels)

    def write(self, file: BinaryIO, picture: Description, frames: Iterable[FrameBands]) -> None:
        (page,) = picture.pages

        def coded(number: int, strip: Pixels) -> bytes:
            metadata = Metadata() if number else page.metadata
            part, data = replace(page, size=size_of(strip), metadata=metadata), io.BytesIO()
            PillowFormat.write(self, data, replace(picture, pages=(part,)), [FrameBands([strip])])
            return data.getvalue()

        for bands, _ in frames:
            strips = enumerate(in_strips(bands, strip_rows(page.size[0])))
            file.writelines(joined_strips(starmap(coded, strips), page.size))

    def save_options(self, picture: Description) -> dict[str, Any]:
        metadata = picture.pages[0].metadata
        return {
            "quality": picture.quality or _DEFAULT_QUALITY,
            "subsampling": "4:4:4",
            "comment": metadata.comment,
            "extra": _iptc_segment(metadata.iptc),
        }

    def reason_to_leave(self, result: Description) -> str | None:
        return None if result.lossy else "JPEG would not be lossless"

    def other_losses(self, result: Description) -> dict[str, str]:
        metadata = result.pages[0].metadata
        blocks = {"EXIF": metadata.exif, "XMP": metadata.xmp}
        too_long = (name for name, block in blocks.items() if block and not _if_it_fits(block))
        return {f"so much {name}": "it is left out" for name in too_long}

    def fitted_metadata(self, metadata: Metadata) -> Metadata:
        return replace(
            metadata,
            exif=_if_it_fits(metadata.exif),
            xmp=_if_it_fits(metadata.xmp),
            iptc=_if_it_fits(metadata.iptc),
            comment=_if_it_fits(metadata.comment),
        )


def _if_it_fits(block: bytes | None) -> bytes | None:
    return block if block and len(block) <= _SEGMENT_BYTES else None


def _iptc_segment(iptc: bytes | None) -> bytes:
    """Photoshop's segment with this resource alone; its others include a thumbnail."""
    if not iptc:
        return b""
    header = b"Photoshop 3.0\x008BIM" + struct.pack(">HHI", IPTC_RESOURCE, 0, len(iptc))
    body = header + iptc + bytes(len(iptc) % 2)
    return b"\xff\xed" + struct.pack(">H", len(body) + 2) + body


FORMAT = Jpeg()
