"""DirectDraw textures. Of a texture's mipmaps, the largest is read."""

import io
import struct
from dataclasses import replace
from typing import Any, BinaryIO

from upscale.images.description import Description
from upscale.images.pillow_format import PillowFormat

_CUBE_OR_VOLUME = 0x200 | 0x200000
_DX10_END, _BGRA = 148, (87, 90, 91)
_OLDER_BGRA = struct.pack("<8I", 32, 0x41, 0, 32, 0xFF0000, 0xFF00, 0xFF, 0xFF000000)
_HEADER = struct.Struct("<84x4s24xI24xI")  # the encoding, the capabilities, and DX10's layers


class Dds(PillowFormat):
    name, extensions, signature, stand_in = "DDS", (".dds",), rb"DDS ", "png"

    def open(self, file: BinaryIO) -> Any:
        file.seek(0)
        header = file.read(_DX10_END)
        if header[84:88] == b"DX10" and int.from_bytes(header[128:132], "little") in _BGRA:
            # Pillow knows this layout only as the older header states it.
            file = io.BytesIO(header[:76] + _OLDER_BGRA + header[108:128] + file.read())
        try:
            return super().open(file)
        except NotImplementedError:
            raise self.unsupported("this encoding") from None

    def describe(self, file: BinaryIO) -> Description:
        encoding, capabilities, layers = _HEADER.unpack(
            file.read(_HEADER.size).ljust(_HEADER.size, b"\0")
        )
        picture = super().describe(file)
        if capabilities & _CUBE_OR_VOLUME or (encoding == b"DX10" and layers > 1):
            return replace(picture, left_out=("only its first face or layer is read",))
        return picture


FORMAT = Dds()
