"""Refuses a picture that would run out of memory, before it is decoded."""

from upscale.images.description import Description, Page
from upscale.pipeline.sizing import Chain
from upscale.pipeline.tiling import LOWEST_BAND
from upscale.predictors.models import Model
from upscale.system.errors import UpscaleError
from upscale.system.resources import usable_memory

_DECODED_COPIES = 4  # the decoder's, ours, and one on the way
_ALPHA_BYTES = 24  # float planes for filling in hidden colour
_BANDS_ALIVE = 4
_VIDEO_BYTES = 100  # for each pixel of a frame: an encoder holds dozens of frames


def spare_memory(page: Page, new: Page, result: Description, chain: Chain, model: Model) -> int:
    """What is left for going faster, once the job has the least that it can be done in."""
    pixel_bytes = page.channels * page.bits // 8
    reading = page.pixels * (pixel_bytes * _DECODED_COPIES + _ALPHA_BYTES * page.alpha)
    kind = result.format
    writing = new.pixels * (kind.bytes_to_encode + kind.bytes_for_each_frame * (result.frames - 1))
    needed = reading + _enlarging_bytes(page, new, chain, model) + writing
    if needed > (free := usable_memory()):
        streaming_fits = needed - writing <= free
        way_out = "--format png, which streams" if streaming_fits else "a smaller picture or scale"
        raise _refusal(new, kind.name, needed, free, way_out)
    return free - needed


def spare_memory_for_video(page: Page, new: Page, chain: Chain, model: Model) -> int:
    needed = _enlarging_bytes(page, new, chain, model) + new.pixels * _VIDEO_BYTES * new.bits // 8
    if needed > (free := usable_memory()):
        raise _refusal(new, "video", needed, free, "a smaller scale")
    return free - needed


def _refusal(new: Page, kind: str, needed: int, free: int, way_out: str) -> UpscaleError:
    return UpscaleError(
        f"{new.size[0]}×{new.size[1]} as {kind} needs about {needed / 1e9:.2f} GB of memory, "
        f"and {free / 1e9:.2f} GB is free; use {way_out}"
    )


def _enlarging_bytes(page: Page, new: Page, chain: Chain, model: Model) -> int:
    (width, height), total, scale = page.size, 0, 1
    for step, scale in enumerate(chain.scales):
        total += model.variants[scale].contract.memory((width, height))
        if step:  # all but the last network of a chain make whole pictures, of at least 16 bits
            total += width * height * page.channels * max(page.bits // 8, 2)
        width, height = width * scale, height * scale
    rows = _BANDS_ALIVE * LOWEST_BAND * scale
    return total + rows * max(width, new.size[0]) * new.channels * max(new.bits // 8, 2)
