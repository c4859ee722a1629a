"""Every file of the public test suites, against what another decoder shows."""

from pathlib import Path

import numpy as np
import pillow_heif
import pyvips
from PIL import Image, ImageSequence
from support import SHARED, difference, needs_shared, reduced, rows


def shown(path):
    """Each frame upright, as RGBA in 0..1. libvips decodes all that its wheel can."""
    if path.suffix in (".heic", ".heif"):
        frames = [np.asarray(pillow_heif.open_heif(path, convert_hdr_to_8bit=False))]
    elif path.suffix in (".bmp", ".ico", ".ppm", ".pgm") or b"acTL" in path.read_bytes()[:200]:
        with Image.open(path) as image:
            frames = [
                np.asarray(f, "u2" if f.mode == "I" else "u1")
                for f in ImageSequence.Iterator(image)
            ]
    else:
        first = pyvips.Image.new_from_file(path)
        count = first.get_n_pages() if path.suffix in (".gif", ".webp", ".tiff") else 1
        images = [first, *(pyvips.Image.new_from_file(path, page=page) for page in range(1, count))]
        frames = [image.autorot().numpy() for image in images]
        if first.interpretation == "cmyk":
            frames = [np.asarray(Image.fromarray(frames[0], "CMYK").convert("RGB"))]
    for frame in map(np.atleast_3d, frames):
        frame = frame / np.float32(np.iinfo(frame.dtype).max)
        alpha = frame[..., -1:] if frame.shape[2] % 2 == 0 else np.ones_like(frame[..., :1])
        colour = frame[..., :3] if frame.shape[2] > 2 else frame[..., [0, 0, 0]]
        yield np.dstack([colour * alpha, alpha])


@needs_shared("formats")
def test_every_file_comes_out_as_it_went_in():
    # With `nearest`, each result has one right value.
    results = rows(SHARED / "formats", "-r", "-m", "nearest", "-s", 2, "-o", "out")
    assert len(results) == 206
    for row in results:
        source, output = Path(row["input"]), Path(row["output"])
        assert not row["warnings"]
        lossy = output.suffix in (".jpg", ".webp", ".avif", ".gif")
        for before, after in zip(shown(source), shown(output), strict=True):
            assert after.shape[:2] == (2 * len(before), 2 * before.shape[1])
            gap = difference(after[::2, ::2], before)
            assert (
                gap.mean() < 0.012
                if lossy
                else gap.max() < (2e-3 if source.suffix == ".heif" else 1e-6)
            ), source


@needs_shared("formats")
def test_the_networks_take_every_small_file():
    inputs = [
        path
        for path in (SHARED / "formats").glob("p*/*.*")
        if path.suffix != ".txt" and path.stat().st_size < 30_000
    ]
    for row in rows(*inputs, "-s", 2, "-o", "out"):
        before, after = (next(shown(Path(row[key]))) for key in ("input", "output"))
        assert difference(reduced(after, 2), before).mean() < 0.1, row["input"]
