"""Text and rules get no ghost lines and no colour, from any bundled model."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from support import ROOT

from upscale import Upscaler
from upscale.weights.manifest import own_manifest


def text(smoothed):
    page = Image.new("L", (150, 84), 255)
    pen = ImageDraw.Draw(page)
    pen.fontmode = "L" if smoothed else "1"
    for top, size in ((3, 11), (20, 14), (42, 28)):
        pen.text((4, top), "Quiz: 47 big foxes, 90% (W)", 0, ImageFont.load_default(size))
    return np.asarray(page)


def grids():
    page = np.full((70, 150), 255, np.uint8)
    for left, step in ((4, 5), (52, 8), (100, 13)):
        cells = page[4:66, left : left + 42]
        cells[::step], cells[:, ::step] = 0, 0
    return page


def pages():
    reported = np.asarray(Image.open(ROOT / "tests/reports/black-on-white.png").convert("L"))
    return {"reported": reported, "smooth": text(True), "hard": text(False), "grids": grids()}


def faults(upscale, page, paper):
    """How far the paper strays, and how much colour there is, but for one pixel in a thousand."""
    # With no colour in it at all, the picture would be made grey whatever the network does.
    picture = np.pad(np.dstack([page] * 3), ((0, 24), (0, 0), (0, 0)), constant_values=paper)
    picture[-1, -1, 0] ^= 1
    result = upscale(picture).astype(int)
    scale = len(result) // len(picture)
    result = result[: len(page) * scale]
    ink = np.pad(np.abs(page.astype(int) - paper) > 5, 1)
    near_ink = np.lib.stride_tricks.sliding_window_view(ink, (3, 3)).any((2, 3))
    clear = result[~near_ink.repeat(scale, 0).repeat(scale, 1)]
    return np.percentile(np.abs(clear - paper).max(1), 99.9), np.percentile(
        np.ptp(result, axis=2), 99.9
    )


@pytest.mark.parametrize("entry", own_manifest().checkpoints, ids=lambda entry: entry.file)
def test_paper_stays_clear_and_grey_stays_grey(entry):
    upscaler = Upscaler(entry.model, entry.scale)
    for name, page in pages().items():
        for paper, shown in ((255, page), (0, 255 - page)):
            ghosts, colour = faults(upscaler, shown, paper)
            assert ghosts <= 15, (name, paper)
            assert colour <= 12, (name, paper)
    assert np.ptp(upscaler(np.dstack([text(False)] * 3)), axis=2).max() == 0
