"""One labelled picture that shows the same crop as several models enlarge it."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from upscale.images.box import Box
from upscale.images.pixels import Pixels
from upscale.pipeline.enlarger import Enlarger
from upscale.pipeline.sizing import Goal

PANEL = 384  # the side of a panel, for a crop that we choose
_CONTEXT = 96  # more than any bundled network reaches
_GAP, _LABEL = 8, 28


def detailed_crop(pixels: Pixels, side: int) -> Box:
    """The square with the most edges."""
    height, width = min(side, pixels.shape[0]), min(side, pixels.shape[1])
    grey = pixels[..., 1].astype(np.int16)
    edges = np.zeros(grey.shape, np.uint8)
    edges[1:, 1:] = (np.abs(np.diff(grey, axis=0))[:, 1:] + np.abs(np.diff(grey, axis=1))[1:]) // 2
    step = max(side // 4, 1)
    tops, lefts = range(0, len(grey) - height + 1, step), range(0, grey.shape[1] - width + 1, step)
    boxes = (Box(top, left, top + height, left + width) for top in tops for left in lefts)
    return max(boxes, key=lambda box: int(box.of(edges).sum()))


def comparison(pixels: Pixels, crop: Box, enlargers: Sequence[Enlarger], scale: int) -> Image.Image:
    around = crop.grown(_CONTEXT, Box.around(pixels))
    font = ImageFont.load_default(16)
    labels = [f"{enlarger.settings.model.name} x{scale}" for enlarger in enlargers]
    cell_width = (
        max(crop.width * scale, *(math.ceil(font.getlength(label)) for label in labels)) + _GAP
    )
    cell_height = crop.height * scale + _LABEL
    columns = len(enlargers) if len(enlargers) <= 3 else math.ceil(math.sqrt(len(enlargers)))
    rows = math.ceil(len(enlargers) / columns)
    sheet = Image.new("RGB", (columns * cell_width + _GAP, rows * cell_height + _GAP), "white")
    for index, (enlarger, label) in enumerate(zip(enlargers, labels, strict=True)):
        left, top = index % columns * cell_width + _GAP, index // columns * cell_height + _LABEL
        panel = crop.within(around).of(enlarger.whole(around.of(pixels), Goal(scale)), scale)
        sheet.paste(Image.fromarray(panel), (left, top))
        ImageDraw.Draw(sheet).text((left, top - 4), label, "black", font, anchor="ld")
    return sheet
