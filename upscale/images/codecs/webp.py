"""WebP. A lossless file gives a lossless result."""

import struct
from dataclasses import replace
from typing import Any, BinaryIO

from upscale.images.description import Description
from upscale.images.metadata import Metadata
from upscale.images.pillow_format import PillowFormat

_DEFAULT_QUALITY = 95


class WebP(PillowFormat):
    name, extensions, signature = "WebP", (".webp",), rb"RIFF.{4}WEBP"
    most_side, grey = 16383, False
    animation = metadata = True
    bytes_to_encode, bytes_for_each_frame = 24, 4

    def describe(self, file: BinaryIO) -> Description:
        return replace(super().describe(file), lossy=_is_lossy(file))

    def save_options(self, picture: Description) -> dict[str, Any]:
        if picture.lossy:
            return {"quality": picture.quality or _DEFAULT_QUALITY}
        return {"lossless": True, "quality": 25, "method": 1}  # here they set the effort

    def fitted_metadata(self, metadata: Metadata) -> Metadata:
        return metadata.with_dpi_in_exif()


def _is_lossy(file: BinaryIO) -> bool:
    file.seek(12)
    while len(head := file.read(8)) == 8:
        tag, length = struct.unpack("<4sI", head)
        if tag == b"VP8 ":
            return True
        file.seek(16 if tag == b"ANMF" else length + length % 2, 1)  # a frame holds chunks
    return False


FORMAT = WebP()
