"""AVIF. Pillow reads 8 bits and writes; libvips reads deeper files."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from upscale.images import heif
from upscale.images.description import DEEP_ANIMATION, Description, Frame, Page, upright_page
from upscale.images.exif import Exif
from upscale.images.metadata import Metadata
from upscale.images.pillow_format import PillowFormat
from upscale.images.pixels import Pixels, expanded_mode, size_of, widened
from upscale.images.vips import vips

_DEFAULT_QUALITY = 90
_HIGH_BIT_DEPTH = 0x40


class Avif(PillowFormat):
    name, extensions = "AVIF", (".avif",)
    most_side, most_pixels = 32768, 16384**2
    animation = metadata = True
    bytes_to_encode, bytes_for_each_frame = 40, 4

    def recognises(self, head: bytes) -> bool:
        return bool(heif.brands(head) & {b"avif", b"avis"})

    def describe(self, file: BinaryIO) -> Description:
        properties, image = heif.main_properties(file), self.open(file)
        deep, animated = _is_deep(properties), image.n_frames > 1
        shown = heif.shown_part(properties, image.size)
        page = upright_page(
            (shown.width, shown.height),
            len(expanded_mode(image)),
            "uint16" if deep and not animated else "uint8",
            image.info,
            Exif.parse(image.info.get("exif")),
        )
        stores_rgb = properties.get(b"nclx", b"")[4:6] == b"\0\0"  # only lossless ones do
        return Description(
            self,
            (page.with_chunks(heif.code_points(properties)),),
            image.n_frames,
            plays=0,
            lossy=not stores_rgb,
            left_out=(DEEP_ANIMATION,) if deep and animated else (),
        )

    def decode(self, file: BinaryIO, picture: Description) -> Iterator[Frame]:
        if picture.pages[0].bits > 8:
            yield Frame(_deep_pixels(file.read(), picture.pages[0]))
            return
        properties = heif.main_properties(file)
        for pixels, milliseconds in super().decode(file, picture):
            yield Frame(heif.shown_part(properties, size_of(pixels)).of(pixels), milliseconds)

    def save_options(self, picture: Description) -> dict[str, Any]:
        page = picture.pages[0]
        return {
            "quality": picture.quality or _DEFAULT_QUALITY,
            "subsampling": "4:0:0" if page.channels < 3 else "4:4:4",
            "speed": 8,
            "advanced": {"alpha:lossless": "1"} if page.alpha else None,
        }

    def reason_to_leave(self, result: Description) -> str | None:
        return None if result.lossy else "AVIF would not be lossless"

    def other_losses(self, result: Description) -> dict[str, str]:
        counted = result.frames > 1 and result.plays  # Pillow writes no count
        return {"a count of plays": "it loops for ever"} if counted else {}

    def fitted_metadata(self, metadata: Metadata) -> Metadata:
        return metadata.with_dpi_in_exif()


def _is_deep(properties: dict[bytes, bytes]) -> bool:
    if b"av1C" in properties:
        return bool(properties[b"av1C"][2] & _HIGH_BIT_DEPTH)
    return b"pixi" in properties and properties[b"pixi"][5] > 8  # a grid of tiles has only this


def _deep_pixels(data: bytes, page: Page) -> Pixels:
    image = vips().Image.heifload_buffer(data, fail_on="error", unlimited=True)
    bits = image.get("bits-per-sample")
    pixels = widened(np.atleast_3d(image.numpy()) >> (16 - bits), 2**bits - 1)
    pixels = pixels[..., [0, -1][: page.channels]] if page.channels < 3 else pixels
    return page.orientation.undone(pixels)  # libheif has cropped and turned it already


FORMAT = Avif()
