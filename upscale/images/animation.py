"""The frames of an animation, each as the whole picture that a viewer shows."""

from collections.abc import Iterator

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import Blend, Disposal, PngImageFile

from upscale.images.description import Frame


def decode_frames(image: Image.Image, count: int, mode: str) -> Iterator[Frame]:
    first = int(image.info.get("default_image", 0))  # it is only for viewers without APNG
    numbers = range(first, first + count)
    if isinstance(image, PngImageFile):
        yield from _composited(image, numbers, mode)
        return
    for number in numbers:
        image.seek(number)
        yield Frame(np.asarray(image.convert(mode)), image.info.get("duration", 0))


def _composited(image: PngImageFile, numbers: range, mode: str) -> Iterator[Frame]:
    """Pillow's own blending makes an opaque picture partly clear under a half-clear frame."""
    canvas = Image.new("RGBA", image.size)
    for number in numbers:
        image.seek(number)
        image.blend_op = Blend.OP_SOURCE
        box, disposal = image.info["bbox"], image.info["disposal"]
        before, piece = canvas.crop(box), image.convert("RGBA").crop(box)
        canvas.paste(
            Image.alpha_composite(before, piece) if image.info["blend"] == Blend.OP_OVER else piece,
            box,
        )
        yield Frame(np.asarray(canvas.convert(mode)), image.info["duration"])
        if disposal != Disposal.OP_NONE:
            canvas.paste(before if disposal == Disposal.OP_PREVIOUS else (0, 0, 0, 0), box)
