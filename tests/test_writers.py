"""The writers that work in strips, against other programs' decoders and encoders."""

import io

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import SAMPLE

from upscale import Upscaler
from upscale.images import jpeg_strips, png_rows
from upscale.images.description import Description, FrameBands, Page
from upscale.images.formats import format_named
from upscale.images.jpeg_stream import stream_of
from upscale.images.metadata import Metadata


def written(name, pixels, threads=2):
    kind, file = format_named(name), io.BytesIO()
    page = Page(pixels.shape[1::-1], pixels.shape[2], pixels.dtype.name, Metadata())
    bands = [band for band in np.array_split(pixels, 3) if len(band)]
    kind.write(file, Description(kind, (page,), threads=threads), [FrameBands(bands)])
    return file.getvalue()


def test_the_filter_is_paeths_for_every_three_bytes():
    left, above, corner = np.indices((256, 256, 256), np.int16)
    far = [np.abs(left + above - corner - one) for one in (left, above, corner)]
    others = np.where(far[1] <= far[2], above, corner)
    expected = np.where((far[0] <= far[1]) & (far[0] <= far[2]), left, others)
    assert np.array_equal(png_rows._paeth(*np.indices((256, 256, 256), np.uint8)), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_png_of_many_strips_holds_its_pixels(dtype, monkeypatch):
    monkeypatch.setattr(png_rows, "_STRIP_BYTES", 300)
    monkeypatch.setattr(png_rows, "_FILTERED_AT_ONCE", 100)

    @given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 4))
    def check(height, width, channels):
        random = np.random.default_rng(height)
        pixels = random.integers(np.iinfo(dtype).max + 1, size=(height, width, channels))
        data = written("png", pixels := pixels.astype(dtype))
        assert np.array_equal(np.atleast_3d(imagecodecs.png_decode(data)), pixels)
        assert data == written("png", pixels, threads=1)

    check()


@pytest.mark.parametrize("repeats", [1, 4])
def test_a_png_is_within_a_twentieth_of_pillows_size(repeats):
    pixels, theirs = np.tile(Upscaler()(SAMPLE[:96, :160]), (1, repeats, 1)), io.BytesIO()
    Image.fromarray(pixels).save(theirs, "PNG")
    assert len(written("png", pixels)) < 1.05 * theirs.tell()


@pytest.mark.parametrize("channels", [1, 3])
def test_a_jpeg_of_many_strips_has_the_pixels_of_a_whole_one(channels, monkeypatch):
    monkeypatch.setattr(jpeg_strips, "_STRIP_BLOCKS", 12)

    @given(st.integers(1, 200), st.integers(1, 120))
    def check(height, width):
        pixels, whole = SAMPLE[:height, :width, :channels], io.BytesIO()
        image = Image.fromarray(pixels if channels == 3 else pixels[..., 0])
        image.save(whole, "JPEG", quality=95, subsampling="4:4:4")
        stream_of(data := written("jpg", pixels)).check_whole()
        assert np.array_equal(Image.open(io.BytesIO(data)), Image.open(whole))

    check()
