"""The frames of an animation, each as the whole picture that a viewer shows."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import Disposal

from upscale.images.box import Box
from upscale.images.description import Frame, Page
from upscale.images.pixels import MODES


class Piece(NamedTuple):
    """What one frame draws on the picture that the frames before it left."""

    image: Image.Image
    box: Box
    blended: bool
    disposal: Disposal
    milliseconds: float


def composited(pieces: Iterable[Piece], page: Page) -> Iterator[Frame]:
    canvas = Image.new("RGBA", page.size[::-1] if page.orientation.transposed else page.size)
    for image, box, blended, disposal, milliseconds in pieces:
        place = box.for_pillow
        before = canvas.crop(place)
        canvas.paste(Image.alpha_composite(before, image) if blended else image, place)
        yield Frame(np.asarray(canvas.convert(MODES[page.channels])), milliseconds)
        if disposal != Disposal.OP_NONE:
            canvas.paste(before if disposal == Disposal.OP_PREVIOUS else (0, 0, 0, 0), place)
