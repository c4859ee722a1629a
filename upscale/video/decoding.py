"""A video's frames as upright, progressive RGB, each with its own time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from upscale.images.format import DamagedError
from upscale.images.pixels import Pixels
from upscale.system.errors import UpscaleError
from upscale.video.clip import Clip, decoded, is_broken
from upscale.video.library import av, filtered, reading

_SEEK_AHEAD = 10  # seconds; in an MPEG stream a seek may land after the key frame that is needed
_BROKEN_TAIL = 0.5  # seconds; a recording may stop in the middle of a frame


class Timing(NamedTuple):
    """In units of the clip's time base, from its origin."""

    time: int
    duration: int


class Frame(NamedTuple):
    pixels: Pixels
    timing: Timing


class Decoder:
    def __init__(self, clip: Clip) -> None:
        self._clip = clip
        # These are final once all the frames have been taken.
        self.count = self.last_duration = 0
        self.deinterlaced = self.lost_tail = False

    def frames(self, wanted: Callable[[int], bool]) -> Iterator[Frame]:
        """Those whose numbers are `wanted`. All are decoded, as in an unbroken run."""
        clip = self._clip
        with reading(clip.path) as container:
            stream = container.streams[clip.stream]
            if clip.start and clip.start > _SEEK_AHEAD:
                container.seek(int((clip.start - _SEEK_AHEAD) / clip.time_base), stream=stream)
            timed = self._timed(_with_times(container, stream))
            for number, (frame, timing) in enumerate(self._progressive(timed)):
                self.count, self.last_duration = number + 1, timing.duration
                if wanted(number):
                    pixels = clip.colours.to_rgb(frame, *clip.stored_size)
                    yield Frame(clip.orientation.view(pixels), timing)

    def _timed(self, frames: Iterable[tuple[Any, int | None]]) -> Iterator[tuple[Any, Timing]]:
        clip, last, broken_at = self._clip, None, None
        origin = round(clip.origin / clip.time_base)
        usual = max(round(1 / (clip.rate * clip.time_base)), 1)
        for frame, time in frames:
            if time is None:
                time = last.time + last.duration if last else origin
            elif last and (last.time - time) * clip.time_base > 1:
                raise UpscaleError("its clock jumps back, as in files that were joined; remux it")
            elif last:
                time = max(time, last.time + 1)  # no two may have one time
            last, seconds = Timing(time, frame.duration or usual), time * clip.time_base
            if clip.end is not None and seconds >= clip.end:
                break
            if not clip.holds(seconds):
                continue
            if broken_at is None and is_broken(frame):
                broken_at = seconds
            if broken_at is None:
                yield frame, last._replace(time=time - origin)
            elif not clip.is_recording or seconds - broken_at > _BROKEN_TAIL:
                at = float(broken_at - clip.origin)
                raise DamagedError(f"its frame at {at:.2f} s is broken")
        self.lost_tail = broken_at is not None

    def _progressive(self, frames: Iterable[tuple[Any, Timing]]) -> Iterator[tuple[Any, Timing]]:
        """One frame for each frame. The filter starts with the first that is marked interlaced."""
        graph, waiting = None, deque[Timing]()
        for number, (frame, timing) in enumerate(frames):
            if not graph and frame.interlaced_frame:
                graph, self.deinterlaced = _deinterlacer(frame), True
                size_and_format = frame.width, frame.height, frame.format.name
            if not graph:
                yield frame, timing
                continue
            frame = frame.reformat(*size_and_format)
            frame.pts, frame.time_base = number, Fraction(1)  # the filter would change real times
            waiting.append(timing)
            yield from ((done, waiting.popleft()) for done in filtered(graph, frame))
        if graph:
            yield from ((done, waiting.popleft()) for done in filtered(graph, None))


def _with_times(container: Any, stream: Any) -> Iterator[tuple[Any, int | None]]:
    for frame in decoded(container, stream):
        if container.format.name != "avi":
            yield frame, frame.best_effort_timestamp
        elif frame.dts is None:
            yield frame, None
        else:  # an AVI has only the times of decoding, which a frame leaves a little later
            yield frame, frame.dts - stream.codec_context.reorder_depth


def _deinterlacer(frame: Any) -> Any:
    graph = av().filter.Graph()
    graph.threads = 1
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1)
    )
    bwdif = graph.add("bwdif", "mode=send_frame:deint=interlaced")
    graph.link_nodes(source, bwdif, graph.add("buffersink")).configure()
    return graph
