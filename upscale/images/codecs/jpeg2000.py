"""JPEG 2000. Pillow reads 8 bits, and imagecodecs deeper files."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from upscale.images.colour import from_cmyk
from upscale.images.description import Description, Frame
from upscale.images.format import DamagedError
from upscale.images.pillow_format import PillowFormat, page_of
from upscale.images.pixels import from_pillow, widened

_CODESTREAM = b"\xff\x4f\xff\x51"
_TILE, _END = b"\xff\x90\0\x0a", b"\xff\xd9"
_DEPTH_OFFSET = 42  # of the first channel's, from the start of the codestream
_ICC_METHOD = 2


class Jpeg2000(PillowFormat):
    name, extensions = "JPEG 2000", (".jp2", ".j2k", ".jpf", ".jpx", ".j2c")
    signature = rb"\0\0\0\x0cjP  |" + _CODESTREAM
    pillow_name, stand_in = "JPEG2000", "png"

    def describe(self, file: BinaryIO) -> Description:
        image, (bits, icc) = self.open(file), _depth_and_profile(file)
        if bits > 16 or (bits > 8 and image.mode == "CMYK"):
            raise self.unsupported(f"{bits} bits of {image.mode}")
        if bits <= 8:  # imagecodecs converts a deeper one to sRGB
            image.info["icc_profile"] = icc
        channels = len(image.getbands()) if bits > 8 else None
        return Description(self, (page_of(image, channels, "uint16" if bits > 8 else "uint8"),))

    def decode(self, file: BinaryIO, picture: Description) -> Iterator[Frame]:
        page, (bits, _) = picture.pages[0], _depth_and_profile(file)
        file.seek(0)
        data = file.read()
        if data.rfind(_END) < data.rfind(_TILE):  # the decoders take zeros for data
            raise DamagedError
        if page.bits == 8:
            image = self.open(file)
            pixels = np.asarray(image) if page.cmyk else from_pillow(image)
            if bits < 8 and image.mode not in ("P", "PA"):  # Pillow only shifts them
                pixels = widened(pixels >> 8 - bits, 2**bits - 1, np.uint8)
            yield Frame(from_cmyk(pixels, page.cmyk_profile) if page.cmyk else pixels)
            return
        import imagecodecs

        try:
            values = imagecodecs.jpeg2k_decode(data, planar=False)
        except NotImplementedError:
            raise self.unsupported("deep channels of unequal size") from None
        if values.dtype.kind == "i":
            values = values.astype(np.int32) + 2 ** (bits - 1)
        yield Frame(widened(values, 2**bits - 1))


def _depth_and_profile(file: BinaryIO) -> tuple[int, bytes | None]:
    """Pillow tells neither. The file is a bare codestream, or boxes of which one holds that."""
    file.seek(0)
    icc = None
    while (header := file.read(8))[:4] != _CODESTREAM:
        size, tag = struct.unpack(">I4s", header)
        size = int.from_bytes(file.read(8)) - 16 if size == 1 else size - 8
        if tag == b"colr":
            content = file.read(size)
            icc = content[3:] if content[0] == _ICC_METHOD else icc
        elif tag not in (b"jp2h", b"jp2c"):  # what we want lies inside these two
            file.seek(max(size, 0), 1)
    file.seek(_DEPTH_OFFSET - len(header), 1)
    return (file.read(1)[0] & 0x7F) + 1, icc


FORMAT = Jpeg2000()
