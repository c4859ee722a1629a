"""Targa."""

import io
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

from upscale.images.description import Description, Frame
from upscale.images.pillow_format import PillowFormat
from upscale.system.arithmetic import ceil_div

_HEADER = struct.Struct("<3B2xHB4x2HBx")
_HEADER_BYTES, _DEPTH = _HEADER.size, 16
_RUNS = 8  # in the picture's type


class Tga(PillowFormat):
    name, extensions = "TGA", (".tga",)
    # It has no magic number, only a type and a depth that must be among the known ones.
    signature = rb".[\0\x01][\x01-\x03\x09-\x0b].{13}[\x01\x08\x0f\x10\x18\x20]"
    most_side = 65535

    def open(self, file: BinaryIO) -> Any:
        file.seek(0)
        header = file.read(_HEADER_BYTES)
        if header[_DEPTH] == 15:  # stored as 16 are, which is all that Pillow knows
            file = io.BytesIO(header[:_DEPTH] + b"\x10" + header[_DEPTH + 1 :] + file.read())
        return super().open(file)

    def decode(self, file: BinaryIO, picture: Description) -> Iterator[Frame]:
        try:
            (pixels, _), *_ = super().decode(file, picture)
        except OSError:  # Pillow refuses a run that goes on into the next row
            (pixels, _), *_ = super().decode(_without_runs(file), picture)
        if picture.pages[0].alpha and not pixels[..., -1].any():  # it is only padding
            pixels = pixels.copy()
            pixels[..., -1] = 255
        yield Frame(pixels)


def _without_runs(file: BinaryIO) -> BinaryIO:
    file.seek(0)
    name_bytes, has_palette, kind, entries, entry_bits, width, height, depth = _HEADER.unpack(
        file.read(_HEADER_BYTES)
    )
    file.seek(0)
    data = bytearray(
        file.read(_HEADER_BYTES + name_bytes + has_palette * entries * ceil_div(entry_bits, 8))
    )
    data[2], size = kind & ~_RUNS, ceil_div(depth, 8)
    end = len(data) + width * height * size
    while kind & _RUNS and len(data) < end:
        repeated, count = divmod(file.read(1)[0], 128)
        data += file.read(size) * (count + 1) if repeated else file.read(size * (count + 1))
    return io.BytesIO(data)


FORMAT = Tga()
