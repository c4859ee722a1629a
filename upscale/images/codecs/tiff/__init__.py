"""TIFF, through tifffile and imagecodecs."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

from upscale.images.description import Description, Frame, FrameBands
from upscale.images.format import Format


class Tiff(Format):
    name, extensions, signature = "TIFF", (".tif", ".tiff"), rb"II[*+]\0|MM\0[*+]"
    bits, pages, metadata, bytes_to_encode = 32, True, True, 0

    def describe(self, file: BinaryIO) -> Description:
        from upscale.images.codecs.tiff.reading import describe_tiff

        return describe_tiff(file, self)

    def decode(self, file: BinaryIO, picture: Description) -> Iterator[Frame]:
        from upscale.images.codecs.tiff.reading import decode_tiff

        return map(Frame, decode_tiff(file, picture))

    def write(self, file: BinaryIO, picture: Description, frames: Iterable[FrameBands]) -> None:
        from upscale.images.codecs.tiff.writing import write_tiff

        write_tiff(file, picture, frames)


FORMAT = Tiff()
