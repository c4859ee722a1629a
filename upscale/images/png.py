"""PNG's chunks, and a writer that takes bands as they finish.

It is many times faster than Pillow's, for somewhat larger files, and holds 16-bit colour.
"""

import struct
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import count
from typing import BinaryIO

import numpy as np
from isal import isal_zlib

from upscale.images.bands import in_strips
from upscale.images.description import Description, FrameBands, Page
from upscale.images.exif import PREFIX as EXIF_PREFIX
from upscale.images.metadata import Chunk
from upscale.images.pixels import Pixels

SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOUR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI")
TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
XMP_KEYWORD = b"XML:com.adobe.xmp\0"
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
_UP_FILTER = 2
_STRIP_BYTES = 1 << 20
_METRES_PER_INCH = 0.0254


def small_chunks(file: BinaryIO) -> list[Chunk]:
    """The chunks that we keep. Pillow sees those after the pixel data only on decoding."""
    file.seek(len(SIGNATURE))
    chunks = []
    while len(head := file.read(8)) == 8 and head[4:] != b"IEND":
        length, tag = struct.unpack(">I4s", head)
        wanted = tag in (b"IHDR", b"eXIf", b"pHYs", *COLOUR_CHUNKS, *TEXT_CHUNKS)
        if wanted:
            chunks.append((tag, file.read(length)))
        file.seek(4 if wanted else length + 4, 1)
    if len(head) < 8:
        raise EOFError("it ends early")
    return chunks


def write_png(file: BinaryIO, picture: Description, frames: Iterable[FrameBands]) -> None:
    def write(tag: bytes, data: bytes) -> None:
        checksum = isal_zlib.crc32(data, isal_zlib.crc32(tag))
        file.writelines([struct.pack(">I4s", len(data), tag), data, struct.pack(">I", checksum)])

    page, animated = picture.pages[0], picture.frames > 1
    file.write(SIGNATURE)
    write(
        b"IHDR", struct.pack(">2I5B", *page.size, page.bits, _COLOUR_TYPES[page.channels], 0, 0, 0)
    )
    for chunk in _metadata_chunks(page):
        write(*chunk)
    if animated:
        write(b"acTL", struct.pack(">2I", picture.frames, picture.plays))
    sequence = count()
    for index, (bands, milliseconds) in enumerate(frames):
        if animated:
            seconds = Fraction(min(milliseconds / 1000, 0xFFFF))
            delay = seconds.limit_denominator(0xFFFF // (int(seconds) + 1) or 1).as_integer_ratio()
            write(b"fcTL", struct.pack(">5I2H2B", next(sequence), *page.size, 0, 0, *delay, 0, 0))
        for data in filter(None, _compressed(bands, page)):
            if index:
                write(b"fdAT", struct.pack(">I", next(sequence)) + data)
            else:
                write(b"IDAT", data)
    write(b"IEND", b"")


def _metadata_chunks(page: Page) -> Iterator[Chunk]:
    metadata = page.metadata
    yield from metadata.colour_chunks
    if metadata.icc:
        yield b"iCCP", b"ICC profile\0\0" + isal_zlib.compress(metadata.icc)
    if metadata.dpi:
        yield (
            b"pHYs",
            struct.pack(">2IB", *(round(dpi / _METRES_PER_INCH) for dpi in metadata.dpi), 1),
        )
    if metadata.exif:
        yield b"eXIf", metadata.exif.removeprefix(EXIF_PREFIX)
    if metadata.xmp:
        yield b"iTXt", XMP_KEYWORD + bytes(4) + metadata.xmp
    yield from metadata.other_chunks


def _compressed(bands: Iterable[Pixels], page: Page) -> Iterator[bytes]:
    row_bytes = page.size[0] * page.channels * page.bits // 8
    compressor, above = isal_zlib.compressobj(1), np.zeros(row_bytes, np.uint8)
    for strip in in_strips(bands, max(_STRIP_BYTES // row_bytes, 1)):
        rows = (
            np.ascontiguousarray(strip, strip.dtype.newbyteorder(">"))
            .view(np.uint8)
            .reshape(-1, row_bytes)
        )
        filtered = np.empty((len(rows), 1 + row_bytes), np.uint8)
        filtered[:, 0] = _UP_FILTER
        np.subtract(rows[0], above, out=filtered[0, 1:])
        np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
        above = rows[-1].copy()
        yield compressor.compress(filtered.data)
    yield compressor.flush()
