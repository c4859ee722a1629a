"""JPEG: Huffman or arithmetic, lossy or lossless, of 8 bits or more. A phone's MPO is one picture.

libjpeg fills in whatever a damaged file lacks, and only warns. So each file is first put to a
strict decoder, and the warning decides.
"""

import io
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from upscale.images.colour import from_cmyk
from upscale.images.description import Description, Frame
from upscale.images.format import DamagedError
from upscale.images.metadata import IPTC_RESOURCE, Metadata
from upscale.images.pillow_format import PillowFormat, page_of
from upscale.images.pixels import Pixels, peak_of, widened

_DEFAULT_QUALITY = 95
_SEGMENT_BYTES = 65500
_START, _END = b"\xff\xd8", b"\xff\xd9"
_SCAN, _ADOBE, _JFIF = 0xDA, 0xEE, 0xE0
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_METADATA = {*range(0xE0, 0xF0), 0xFE} - {_JFIF, _ADOBE}  # those two say what the colours are
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # restart markers belong to a scan's data
_COEFFICIENTS = 64
_ZERO_FILL = bytes(64)
_LOSS = "premature end|bad huffman|bad arithmetic|instead of rst"  # in libjpeg's warnings


@dataclass
class _Stream:
    """A file's picture alone, without all that makes libjpeg warn for no loss.

    It tells only of its first warning, so a harmless one would hide the one that matters.
    """

    data: bytes = b""  # without the end marker
    frame: int = 0  # the marker that says how it is coded
    precision_at: int = 0  # in the file
    bits: int = 8
    last_scan: int = 0  # where its coded data starts
    has_all_scans: bool = False
    has_end: bool = False

    @property
    def arithmetic(self) -> bool:
        return bool(self.frame & 8)

    @property
    def hierarchical(self) -> bool:
        return bool(self.frame & 4)


class Jpeg(PillowFormat):
    name, extensions, signature = "JPEG", (".jpg", ".jpeg", ".jpe", ".jfif"), rb"\xff\xd8\xff"
    most_side, alpha, metadata = 65500, False, True

    def describe(self, file: BinaryIO) -> Description:
        try:
            image, bits = self.open(file), 8
        except OSError:  # Pillow takes only 8 bits, but can read the rest of any header
            file.seek(0)
            data = bytearray(file.read())
            stream = _stream_of(bytes(data))
            data[stream.precision_at] = 8
            image, bits = self.open(io.BytesIO(data)), stream.bits
        if image.info.get("jfif_unit") not in (1, 2):
            image.info.pop("dpi", None)  # EXIF's, or a 72 that Pillow made up
        page = page_of(image, dtype="uint16" if bits > 8 else "uint8")
        return Description(self, (page,), lossy=bool(image.quantization))

    def decode(self, file: BinaryIO, picture: Description) -> Iterator[Frame]:
        stream, page = _stream_of(file.read()), picture.pages[0]
        if stream.hierarchical:
            raise self.unsupported("hierarchical coding")
        if not _is_whole(stream, page.cmyk):
            raise DamagedError("its picture data ends early, or has a hole")
        pixels = widened(_decoded(stream.data, page.cmyk), 2**stream.bits - 1, page.dtype)
        if page.cmyk:  # Adobe stores inks inverted
            pixels = from_cmyk(peak_of(page.dtype) - pixels, page.cmyk_profile)
        yield Frame(pixels)

    def check_whole(self, path: Path) -> None:
        with path.open("rb") as file:
            file.seek(-len(_END), io.SEEK_END)
            if file.read() != _END:
                raise DamagedError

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


def _stream_of(file: bytes) -> _Stream:
    stream, kept, at = _Stream(), bytearray(_START), len(_START)
    missing: set[tuple[int, int]] = set()  # the channels' coefficients that no scan has finished
    while (found := _MARKER.search(file, at)) and not stream.has_all_scans:
        if found[0] == _END:
            break
        marker, start = found[0][1], found.start()
        at = start + 2 + max(int.from_bytes(file[start + 2 : start + 4]), 2)
        segment = bytearray(file[start:at])
        if marker in _FRAMES:
            stream.frame, stream.precision_at, stream.bits = marker, start + 4, segment[4]
            missing = {(channel, n) for channel in segment[10::3] for n in range(_COEFFICIENTS)}
        elif marker == _SCAN:
            missing -= _finished_by(segment, stream.frame)
            stream.has_all_scans, stream.last_scan = not missing, len(kept) + len(segment)
            following = _MARKER.search(file, at)
            start, at = at, following.start() if following else len(file)
            segment += file[start:at].rstrip(b"\xff")
        if marker not in _METADATA:
            kept += segment
    if not stream.last_scan:
        raise DamagedError
    stream.data, stream.has_end = bytes(kept), bool(found)
    return stream


def _finished_by(scan: bytearray, frame: int) -> set[tuple[int, int]]:
    """It also mends the fields that a sequential scan has no use for, and some cameras fill."""
    sequential, progressive = frame & 3 < 2, frame & 3 == 2
    if sequential:
        scan[-3:] = 0, _COEFFICIENTS - 1, 0
    first, last, bits_to_come = scan[-3], scan[-2], scan[-1] & 15
    if progressive and bits_to_come:
        return set()
    numbers = range(first, last + 1) if progressive else range(_COEFFICIENTS)
    return {(channel, number) for channel in scan[5:-3:2] for number in numbers}


def _is_whole(stream: _Stream, cmyk: bool) -> bool:
    if not stream.has_end and (stream.arithmetic or not stream.has_all_scans):
        return False  # an arithmetic decoder reads on past any cut without a word
    warning = _first_warning(stream.data, cmyk)
    if not warning:
        return True
    if re.search(_LOSS, warning, re.IGNORECASE):
        return False
    if stream.arithmetic:
        return True
    # Bytes are left over, or the strict decoder does not take this kind. A whole picture cannot
    # depend on what follows its data, and zeros that fill up a broken download are no data.
    fill = stream.data.find(_ZERO_FILL, stream.last_scan) if "extraneous" in warning else -1
    data = stream.data[:fill] if fill >= 0 else stream.data
    one, other = (_decoded(data + byte * 64, cmyk) for byte in (b"\x55", b"\xaa"))
    return np.array_equal(one, other)


def _first_warning(data: bytes, cmyk: bool) -> str | None:
    import simplejpeg

    try:  # at the smallest size, for which it still reads every bit
        simplejpeg.decode_jpeg(data + _END, "CMYK" if cmyk else "GRAY", min_height=1, min_width=1)
    except ValueError as error:
        return str(error)
    return None


def _decoded(data: bytes, cmyk: bool) -> Pixels:
    import imagecodecs

    pixels: Pixels = imagecodecs.jpeg8_decode(data + _END, outcolorspace="CMYK" if cmyk else None)
    return pixels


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
