"""Refuses a picture that would run out of memory, before it is decoded."""

import math

from upscale.errors import UpscaleError
from upscale.images import formats
from upscale.images.description import Description, Page
from upscale.resources import usable_memory
from upscale.sizing import Chain

_ALWAYS_FITS = 200_000_000
_DECODED_COPIES = 4  # the decoder's, ours, and one on the way
_ALPHA_BYTES = 24  # float planes for filling in hidden colour
_BAND_ROWS = 16 * 8  # the fewest that are made at once, at the largest scale


def check_memory(page: Page, new: Page, result: Description, chain: Chain) -> None:
    reading = page.pixels * (
        page.channels * page.bits // 8 * _DECODED_COPIES + _ALPHA_BYTES * page.alpha
    )
    # All but the last network of a chain make whole pictures, of at least 16 bits.
    between = (
        page.pixels * math.prod(chain.scales[:-1]) ** 2 * page.channels * max(page.bits // 8, 2)
    )
    bands = new.size[0] * _BAND_ROWS * new.channels * 4
    held_frames = result.frames - 1 if result.format in (formats.WEBP, formats.AVIF) else 0
    writing = new.pixels * (result.format.bytes_to_encode + 4 * held_frames)
    needed = reading + between + bands + writing
    if needed > _ALWAYS_FITS and needed > (free := usable_memory()):
        way_out = (
            "--format png, which streams"
            if needed - writing <= free
            else "a smaller picture or scale"
        )
        raise UpscaleError(
            f"{new.size[0]}×{new.size[1]} as {result.format.name} needs about {needed / 1e9:.1f} "
            "GB "
            f"of memory, and {free / 1e9:.1f} GB is free; use {way_out}"
        )
