"""PNG and APNG.

Our writer takes bands as they finish and holds 16-bit colour. It is many times faster than
Pillow's, for files of the same size.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import count
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, PngImagePlugin
from PIL.PngImagePlugin import Blend
from zlib_ng import zlib_ng

from upscale.images.animation import Piece, composited
from upscale.images.box import Box
from upscale.images.description import DEEP_ANIMATION, Description, Frame, FrameBands, Page
from upscale.images.exif import PREFIX as EXIF_PREFIX
from upscale.images.format import DamagedError
from upscale.images.metadata import Chunk
from upscale.images.pillow_format import PillowFormat, page_of
from upscale.images.pixels import as_type, from_pillow
from upscale.images.png_rows import compressed
from upscale.images.vips import vips

SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOUR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI")
TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
XMP_KEYWORD = b"XML:com.adobe.xmp\0"
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
_METRES_PER_INCH = 0.0254
_MOST_TEXT_BYTES = 1 << 24


class Png(PillowFormat):
    name, extensions, signature = "PNG", (".png", ".apng"), SIGNATURE
    bits, bytes_to_encode = 16, 0
    animation = metadata = colour_chunks = True

    def open(self, file: BinaryIO) -> Any:
        PngImagePlugin.MAX_TEXT_CHUNK = _MOST_TEXT_BYTES  # generated pictures carry long recipes
        return super().open(file)

    def describe(self, file: BinaryIO) -> Description:
        image, stored = self.open(file), _small_chunks(file)
        bits, colour_type = dict(stored)[b"IHDR"][8:10]
        channels = (3 if colour_type & 2 else 1) + image.has_transparency_data
        plays, numbers = image.info.get("loop", 0), _frame_numbers(image)
        chunks = _sorted_chunks(stored, image.info)
        page = page_of(image, channels, "uint16" if bits == 16 and not numbers else "uint8")
        left_out = (DEEP_ANIMATION,) if bits == 16 and numbers else ()
        frames = max(len(numbers), 1)
        return Description(self, (page.with_chunks(*chunks),), frames, plays, left_out=left_out)

    def decode(self, file: BinaryIO, picture: Description) -> Iterator[Frame]:
        image, page = self.open(file), picture.pages[0]
        if numbers := _frame_numbers(image):
            yield from composited(_pieces(image, numbers), page)
        elif page.bits > 8 or page.channels == 2:
            # Pillow cuts 16-bit colour to 8 bits, and misreads the colour key of some greys.
            yield Frame(_with_libvips(file, "error").numpy())
        else:
            pixels = from_pillow(image)
            # Pillow leaves rows at zero where data stops early. Interlacing ends on one of these.
            foot = np.asarray(image.crop((0, max(image.height - 2, 0), *image.size)))
            if not all(row.any() for row in foot):
                _with_libvips(file, "truncated").avg()
            yield Frame(pixels)

    def write(self, file: BinaryIO, picture: Description, frames: Iterable[FrameBands]) -> None:
        _write_png(file, picture, frames)


def _with_libvips(file: BinaryIO, fail_on: str) -> Any:
    file.seek(0)
    options = {"fail_on": fail_on, "unlimited": True, "access": "sequential"}
    return vips().Image.pngload_buffer(file.read(), **options)


def _frame_numbers(image: Any) -> range:
    """None for a still. A first picture may be only for viewers without APNG."""
    return range(int(image.default_image), image.n_frames) if image.is_animated else range(0)


def _pieces(image: Any, numbers: range) -> Iterator[Piece]:
    """Pillow's own blending makes an opaque picture partly clear under a half-clear frame."""
    for number in numbers:
        image.seek(number)
        image.blend_op = Blend.OP_SOURCE
        piece, info = _as_rgba(image).crop(image.info["bbox"]), image.info
        blended = info["blend"] == Blend.OP_OVER
        yield Piece(
            piece, Box.from_pillow(info["bbox"]), blended, info["disposal"], info["duration"]
        )


def _as_rgba(image: Image.Image) -> Image.Image:
    if image.mode != "I;16":  # which Pillow would clip to 255
        return image.convert("RGBA")
    grey = np.asarray(image)
    alpha = (grey != image.info.get("transparency", -1)) * np.uint8(255)
    return Image.fromarray(np.dstack([as_type(grey, np.uint8), alpha])).convert("RGBA")


def _sorted_chunks(chunks: list[Chunk], info: dict[Any, Any]) -> tuple[list[Chunk], list[Chunk]]:
    """The colour chunks and the others to keep. EXIF and XMP go into `info`.

    Texts leave `info`, where one named "dpi" would pass for the resolution.
    """
    other = []
    texts = {key: info.pop(key) for key in list(info) if isinstance(info[key], str)}
    for name in ("exif", "xmp"):
        if profile := texts.get(f"Raw profile type {name}"):  # ImageMagick's older form
            info[name] = bytes.fromhex("".join(profile.split()[2:]))
    for tag, data in chunks:
        if tag == b"eXIf":
            info["exif"] = data
        elif tag == b"iTXt" and data.startswith(XMP_KEYWORD):
            fields = data.removeprefix(XMP_KEYWORD)
            text = fields[2:].split(b"\0", 2)[-1]
            info["xmp"] = (
                zlib.decompressobj().decompress(text, _MOST_TEXT_BYTES) if fields[0] else text
            )
        elif tag in TEXT_CHUNKS:
            # ImageMagick's copies of the EXIF data would bring the orientation back.
            other += (
                [] if data.startswith((b"Raw profile type", b"exif:", b"tiff:")) else [(tag, data)]
            )
        elif tag == b"pHYs" and "aspect" in info:
            other.append((tag, data))
    return [chunk for chunk in chunks if chunk[0] in COLOUR_CHUNKS], other


def _small_chunks(file: BinaryIO) -> list[Chunk]:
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
        raise DamagedError
    return chunks


def _write_png(file: BinaryIO, picture: Description, frames: Iterable[FrameBands]) -> None:
    def write(tag: bytes, data: bytes) -> None:
        checksum = zlib_ng.crc32(data, zlib_ng.crc32(tag))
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
        for data in compressed(bands, page, picture.threads):
            if index:
                write(b"fdAT", struct.pack(">I", next(sequence)) + data)
            else:
                write(b"IDAT", data)
    write(b"IEND", b"")


def _metadata_chunks(page: Page) -> Iterator[Chunk]:
    metadata = page.metadata
    yield from metadata.colour_chunks
    if metadata.icc:
        yield b"iCCP", b"ICC profile\0\0" + zlib_ng.compress(metadata.icc)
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


FORMAT = Png()
