"""HEIC, through pillow-heif. Its wheels carry GPL code, so it is an extra."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from upscale.images import heif
from upscale.images.description import Description, Frame, upright_page
from upscale.images.exif import Exif
from upscale.images.format import Format
from upscale.images.pixels import unpremultiplied, widened
from upscale.system.errors import extra_module


class Heic(Format):
    name, extensions, stand_in = "HEIC", (".heic", ".heif", ".hif"), "jpeg"

    def recognises(self, head: bytes) -> bool:
        return bool(heif.brands(head) & {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx"})

    def describe(self, file: BinaryIO) -> Description:
        heic = _open(file)
        mode, _, bits = heic.mode.partition(";")
        exif = Exif.parse(heic.info.get("exif")).with_orientation(1)  # the decoder turns it
        page = upright_page(heic.size, len(mode), "uint16" if bits else "uint8", heic.info, exif)
        chunks = heif.code_points(heif.main_properties(file))
        return Description(self, (page.with_chunks(chunks),), lossy=True)

    def decode(self, file: BinaryIO, picture: Description) -> Iterator[Frame]:
        heic = _open(file)
        pixels = np.array(heic[heic.primary_index])
        if picture.pages[0].bits > 8:
            pixels = widened(pixels, 2 ** heic.info["bit_depth"] - 1)
        yield Frame(unpremultiplied(pixels) if heic.premultiplied_alpha else pixels)


def _open(file: BinaryIO) -> Any:
    library = extra_module("pillow_heif", "heic", "HEIC")
    return library.open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)


FORMAT = Heic()
