"""The frames of an animation, each as the whole picture that a viewer shows."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import Blend, Disposal, PngImageFile

from upscale.images.description import Frame
from upscale.images.pixels import Size

Box = tuple[int, int, int, int]  # left, top, right and bottom, as Pillow has them


class Piece(NamedTuple):
    """What one frame draws on the picture that the frames before it left."""

    image: Image.Image
    box: Box
    blended: bool
    disposal: Disposal
    milliseconds: float


def decode_frames(image: Image.Image, count: int, mode: str) -> Iterator[Frame]:
    first = int(image.info.get("default_image", 0))  # it is only for viewers without APNG
    numbers = range(first, first + count)
    if isinstance(image, PngImageFile):
        yield from composited(_png_pieces(image, numbers), image.size, mode)
        return
    for number in numbers:
        image.seek(number)
        yield Frame(np.asarray(image.convert(mode)), image.info.get("duration", 0))


def composited(pieces: Iterable[Piece], size: Size, mode: str) -> Iterator[Frame]:
    canvas = Image.new("RGBA", size)
    for image, box, blended, disposal, milliseconds in pieces:
        before = canvas.crop(box)
        canvas.paste(Image.alpha_composite(before, image) if blended else image, box)
        yield Frame(np.asarray(canvas.convert(mode)), milliseconds)
        if disposal != Disposal.OP_NONE:
            canvas.paste(before if disposal == Disposal.OP_PREVIOUS else (0, 0, 0, 0), box)


def _png_pieces(image: PngImageFile, numbers: range) -> Iterator[Piece]:
    """Pillow's own blending makes an opaque picture partly clear under a half-clear frame."""
    for number in numbers:
        image.seek(number)
        image.blend_op = Blend.OP_SOURCE
        piece, info = _as_rgba(image).crop(image.info["bbox"]), image.info
        blended = info["blend"] == Blend.OP_OVER
        yield Piece(piece, info["bbox"], blended, info["disposal"], info["duration"])


def _as_rgba(image: Image.Image) -> Image.Image:
    if image.mode != "I;16":  # which Pillow would clip to 255
        return image.convert("RGBA")
    grey = np.asarray(image)
    alpha = (grey != image.info.get("transparency", -1)) * 255
    return Image.fromarray(np.dstack([grey >> 8, alpha]).astype(np.uint8)).convert("RGBA")
