"""Netpbm's plain formats: PBM, PGM, PPM and PFM."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np

from upscale.images.description import Description, Frame, FrameBands, Page
from upscale.images.pillow_format import PillowFormat, page_of
from upscale.images.pixels import Pixels, peak_of, widened


class Pnm(PillowFormat):
    name, extensions, signature = "PNM", (".pnm", ".ppm", ".pgm"), rb"P[1-6f][\s#]"
    pillow_name = "PPM"
    bits, alpha, bytes_to_encode = 16, False, 0

    def describe(self, file: BinaryIO) -> Description:
        image = self.open(file)
        dtype = "float32" if image.mode == "F" else "uint16" if _peak(image) > 255 else "uint8"
        return Description(self, (page_of(image, len(image.getbands()), dtype),))

    def decode(self, file: BinaryIO, picture: Description) -> Iterator[Frame]:
        page = picture.pages[0]
        if (page.bits, page.channels) == (16, 3):
            yield Frame(_deep_colour(self.open(file), file))
        else:
            yield from super().decode(file, picture)

    def write(self, file: BinaryIO, picture: Description, frames: Iterable[FrameBands]) -> None:
        page = picture.pages[0]
        kind = 5 if page.channels == 1 else 6
        file.write(b"P%d\n%d %d\n%d\n" % (kind, *page.size, peak_of(page.dtype)))
        for band in next(iter(frames)).bands:
            file.write(np.ascontiguousarray(band, band.dtype.newbyteorder(">")).data)

    def extension_for(self, page: Page) -> str:
        return ".pgm" if page.channels == 1 else ".ppm"


def _peak(image: Any) -> int:
    """The file's largest value, which Pillow keeps only as an argument for its decoder."""
    tile = image.tile[0]
    if image.mode == "I":
        return 65535
    return 255 if tile.codec_name == "raw" or image.mode == "1" else int(tile.args[-1])


def _deep_colour(image: Any, file: BinaryIO) -> Pixels:
    """Pillow finds the header's end, but would cut the values to 8 bits."""
    tile, shape = image.tile[0], (image.height, image.width, 3)
    file.seek(tile.offset)
    if tile.codec_name == "ppm_plain":
        values = np.array(re.sub(rb"#.*", b"", file.read()).split(), np.uint16)
    else:
        values = np.frombuffer(file.read(), ">u2", np.prod(shape))
    return widened(values.reshape(shape), _peak(image))


FORMAT = Pnm()
