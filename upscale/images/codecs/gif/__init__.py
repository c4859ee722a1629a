"""GIF. Pillow codes each frame's pixels, and we lay the frames over each other."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

from upscale.images.animation import composited
from upscale.images.codecs.gif.reading import gif_pieces, may_be_clear, stored_pieces
from upscale.images.codecs.gif.writing import write_gif
from upscale.images.description import Description, Frame, FrameBands
from upscale.images.pillow_format import PillowFormat, page_of, whole_frames


class Gif(PillowFormat):
    name, extensions, signature = "GIF", (".gif",), rb"GIF8[79]a"
    most_side, animation, bytes_to_encode = 65535, True, 36

    def describe(self, file: BinaryIO) -> Description:
        image, pieces = self.open(file), stored_pieces(file)
        repeats = image.info.get("loop")  # after the first play; 0 is for ever
        plays = 0 if repeats == 0 else 1 + (repeats or 0)
        page = page_of(image, 3 + may_be_clear(pieces, image.size))
        return Description(self, (page,), len(pieces), plays)

    def decode(self, file: BinaryIO, picture: Description) -> Iterator[Frame]:
        return composited(gif_pieces(file), picture.pages[0])

    def write(self, file: BinaryIO, picture: Description, frames: Iterable[FrameBands]) -> None:
        write_gif(file, picture, whole_frames(picture, frames))

    def reason_to_leave(self, result: Description) -> str | None:
        return "GIF holds only 256 colours" if result.frames == 1 else None

    def other_losses(self, result: Description) -> dict[str, str]:
        if result.format == self:
            return {}
        return {"more than 256 colours, or partial transparency": "they are reduced"}


FORMAT = Gif()
