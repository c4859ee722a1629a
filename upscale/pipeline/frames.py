"""The frames of an animation or a video, by whichever way is quickest for their size."""

from collections.abc import Iterable, Iterator

from upscale.engines.base import Advance
from upscale.images.pixels import Pixels, Size
from upscale.pipeline.enlarger import Enlarger, History
from upscale.pipeline.sizing import Goal
from upscale.system.threads import made_ahead

# The most input pixels of frames that run side by side: a thread each, or as a GPU's batch.
_SMALL_ON_CPU, _SMALL_ON_GPU = 128 * 128, 512 * 512
_BYTES_TO_REUSE = 32  # for each pixel of a result, of which the last one is then held whole


def enlarged_frames[Tag](
    enlarger: Enlarger,
    frames: Iterable[tuple[Pixels, Tag]],
    size: Size,
    goal: Goal,
    advance: Advance,
    spare_memory: int,
) -> Iterator[tuple[Iterable[Pixels], Tag]]:
    """Each frame's bands, with its tag. Take them all before the next. `advance` counts frames."""
    small = _SMALL_ON_CPU if enlarger.compute.device == "cpu" else _SMALL_ON_GPU
    if enlarger.lanes > 1 and size[0] * size[1] <= small:
        alone, share = enlarger.for_one_lane, spare_memory // enlarger.lanes

        def whole(frame: tuple[Pixels, Tag]) -> tuple[Iterable[Pixels], Tag]:
            return list(alone.bands(frame[0], goal, advance, share)), frame[1]

        return made_ahead(whole, frames, enlarger.lanes)
    width, height = goal.size_for(size)
    history: History | None = {} if width * height * _BYTES_TO_REUSE <= spare_memory else None
    return ((enlarger.bands(one, goal, advance, spare_memory, history), tag) for one, tag in frames)
