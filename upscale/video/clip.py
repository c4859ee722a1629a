"""What is known of a video from its headers and its first frame."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from upscale.images.format import DamagedError
from upscale.images.orientation import Orientation
from upscale.images.pixels import Size
from upscale.system.errors import UpscaleError
from upscale.video.colours import Colours
from upscale.video.library import av, fraction, reading, skipped_data
from upscale.video.options import VideoOptions

_MICROSECOND = Fraction(1, 1_000_000)
_AVI_SLACK = 4  # frames at its end, which may be empty
_USUAL_RATE = Fraction(25)
_MOST_LEADING_PACKETS = 1000  # that cannot be decoded, where a recording starts between key frames


@dataclass(frozen=True)
class Clip:
    """Times are in seconds, on the file's own clock."""

    path: Path
    stream: int
    stored_size: Size
    orientation: Orientation
    pixel_aspect: Fraction  # a pixel's width over its height, once it is upright
    colours: Colours
    not_kept: tuple[str, ...]
    is_recording: bool  # an MPEG stream, which may start and stop anywhere
    rate: Fraction  # frames a second, on the mean
    time_base: Fraction
    origin: Fraction  # the time that becomes 0
    start: Fraction | None  # of the part that is asked for, as is the next
    end: Fraction | None
    seconds: float  # the length of that part

    @property
    def size(self) -> Size:
        return self.stored_size[::-1] if self.orientation.transposed else self.stored_size

    @property
    def frames(self) -> int:
        """Only a guess, where the rate varies."""
        return max(round(self.seconds * self.rate), 1)

    def holds(self, time: Fraction) -> bool:
        return (self.start is None or self.start <= time) and (self.end is None or time < self.end)


def describe(path: Path, options: VideoOptions) -> Clip:
    with reading(path) as container:
        stream = _main_stream(container)
        frame = next(decoded(container, stream), None)
        if not frame:
            raise DamagedError("it has no frame that can be decoded")
        turn = _orientation(frame)
        aspect = fraction(stream.sample_aspect_ratio) or Fraction(1)
        first = (container.start_time or 0) * _MICROSECOND
        length = float((container.duration or 0) * _MICROSECOND)
        if container.format.name.startswith("matroska"):  # which states its end
            length -= float(first)
        skipped = Fraction(str(options.start or 0))
        if length > 0 and skipped >= length:
            raise UpscaleError(f"it is only {length:.1f} s long; give an earlier --start")
        is_recording = _is_recording(container)
        # A recording's clock starts anywhere. Other files keep their times, unless a part is cut.
        begin = skipped + (first if is_recording else max(first, 0))
        rate = fraction(stream.average_rate) or fraction(stream.guessed_rate)
        asked = options.duration and Fraction(str(options.duration))
        clip = Clip(
            path,
            stream.index,
            (frame.width, frame.height),
            turn,
            1 / aspect if turn.transposed else aspect,
            Colours.of(frame),
            tuple(_not_kept(stream, frame)),
            is_recording,
            rate=(rate or _USUAL_RATE).limit_denominator(1001),
            time_base=fraction(stream.time_base),
            origin=begin if is_recording or skipped or asked else Fraction(0),
            start=begin if skipped else None,
            end=begin + asked if asked else None,
            seconds=min(length - float(skipped), options.duration or length),
        )
    if length <= 0:  # as from a recorder that could not go back to state it
        clip = replace(clip, seconds=float(counted_frames(clip) / clip.rate))
    return clip


def counted_frames(clip: Clip) -> int:
    """One quick pass without decoding, so that a cut file is refused before hours of work."""
    asked = present = 0
    with skipped_data() as errors, reading(clip.path) as container:
        for packet in container.demux():
            # In a recording that flag also marks a harmless join, so there the decoder judges.
            if packet.is_corrupt and not clip.is_recording:
                raise DamagedError("some of its data is missing")
            if packet.size and packet.stream_index == clip.stream:
                time = packet.dts if packet.pts is None else packet.pts
                present += 1
                asked += time is None or clip.holds(time * clip.time_base)
        stream = container.streams[clip.stream]
        indexed = (
            len(stream.index_entries) if container.format.name.startswith(("mov", "avi")) else 0
        )
        last = stream.index_entries[-1].timestamp if indexed else 0
        # A cut AVI has lost its index. One that was written to a pipe claims a huge count.
        short = container.format.name == "avi" and last + _AVI_SLACK < stream.frames < 2**30
    if present < indexed or short or errors:
        raise DamagedError("some of its data is missing")
    return max(asked, 1)


def decoded(container: Any, stream: Any) -> Iterator[Any]:
    """A recording starts at its first whole frame: those before refer to frames that are gone."""
    started = not _is_recording(container)
    for number, packet in enumerate(container.demux(stream)):
        try:
            frames = packet.decode()
        except av().InvalidDataError:
            if started or number > _MOST_LEADING_PACKETS:
                raise
            continue
        for frame in frames:
            if started := started or not is_broken(frame):
                yield frame


def is_broken(frame: Any) -> bool:
    return bool(frame.is_corrupt or frame.decode_error_flags)


def _is_recording(container: Any) -> bool:
    return bool(container.format.name.startswith("mpeg"))


def _not_kept(stream: Any, frame: Any) -> Iterator[str]:
    has_alpha = any(part.is_alpha for part in frame.format.components)
    if has_alpha or "alpha_mode" in map(str.lower, stream.metadata):
        yield "transparency"
    hints = ("MASTERING", "CONTENT_LIGHT", "DOVI", "DYNAMIC_HDR")
    if any(kind.name.startswith(hints) for kind in frame.side_data):
        yield "HDR10 or Dolby Vision metadata"


def _main_stream(container: Any) -> Any:
    cover = av().stream.Disposition.attached_pic
    moving = [stream for stream in container.streams.video if not stream.disposition & cover]
    if not moving:
        raise UpscaleError("it holds no video")
    if not moving[0].codec_context:
        raise UpscaleError("upscale cannot decode its kind of video; convert it first")
    return moving[0]


def _orientation(frame: Any) -> Orientation:
    """From the matrix that takes a stored point (x, y) to (ax + cy, bx + dy)."""
    stated = frame.side_data.get("DISPLAYMATRIX")
    if stated is None:
        return Orientation()
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(stated), np.int32).reshape(3, 3).tolist()
    if abs(b) > abs(a):
        return Orientation(upside_down=c < 0, mirrored=b < 0, transposed=True)
    return Orientation(upside_down=d < 0, mirrored=a < 0)
