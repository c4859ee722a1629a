"""The part of a format's work that Pillow can do."""

from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, ClassVar

import numpy as np
from PIL import Image

from upscale.images.bands import in_strips
from upscale.images.description import Description, Frame, FrameBands, Page, upright_page
from upscale.images.exif import Exif
from upscale.images.format import Format
from upscale.images.pixels import MODES, as_colour, expanded_mode, from_pillow, to_pillow


class PillowFormat(Format):
    pillow_name: ClassVar[str | None] = None  # where it is not our name in capitals

    def open(self, file: BinaryIO) -> Any:
        file.seek(0)
        return Image.open(file, formats=[self.pillow_name or self.name.upper()])

    def describe(self, file: BinaryIO) -> Description:
        image = self.open(file)
        frames = image.n_frames if self.animation else 1
        return Description(self, (page_of(image),), frames, image.info.get("loop", 0))

    def decode(self, file: BinaryIO, picture: Description) -> Iterator[Frame]:
        image = self.open(file)
        if picture.frames == 1:
            yield Frame(from_pillow(image))
            return
        for number in range(picture.frames):
            image.seek(number)
            pixels = np.asarray(image.convert(MODES[picture.pages[0].channels]))
            yield Frame(pixels, image.info.get("duration", 0))

    def write(self, file: BinaryIO, picture: Description, frames: Iterable[FrameBands]) -> None:
        (first, *others), durations = zip(*whole_frames(picture, frames), strict=True)
        metadata = picture.pages[0].metadata
        stated = {
            "icc_profile": metadata.icc,
            "exif": metadata.exif,
            "xmp": metadata.xmp,
            "dpi": metadata.dpi,
        }
        options: dict[str, Any] = {name: value for name, value in stated.items() if value}
        if others:
            options |= {"save_all": True, "append_images": others, "loop": picture.plays}
            options["duration"] = [round(milliseconds) for milliseconds in durations]
        first.save(file, self.name, **options | self.save_options(picture))

    def save_options(self, picture: Description) -> dict[str, Any]:
        return {}


def page_of(image: Image.Image, channels: int | None = None, dtype: str = "uint8") -> Page:
    channels = channels or len(expanded_mode(image))
    exif = Exif.parse(image.info.get("exif"))
    return upright_page(image.size, channels, dtype, image.info, exif, cmyk=image.mode == "CMYK")


def whole_frames(
    picture: Description, frames: Iterable[FrameBands]
) -> Iterator[tuple[Image.Image, float]]:
    """Each frame, gathered straight into Pillow's memory so that it exists only once."""
    for bands, milliseconds in frames:
        whole, top = None, 0
        for strip in in_strips(bands, 64):
            piece = to_pillow(strip if picture.format.grey else as_colour(strip))
            whole = whole or Image.new(piece.mode, picture.pages[0].size, None)
            whole.paste(piece, (0, top))
            top += len(strip)
        assert whole
        yield whole, milliseconds
