"""What is known of a video from its headers and its first frame."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from upscale.images.format import DamagedError
from upscale.images.orientation import Orientation
from upscale.images.pixels import Size
from upscale.system.errors import UpscaleError
from upscale.video.colours import Colours
from upscale.video.library import av, fraction, reading
from upscale.video.options import VideoOptions

_MICROSECOND = Fraction(1, 1_000_000)
_USUAL_RATE = Fraction(25)
_MISSING_SECONDS = 0.5  # a file that is this much shorter than it claims has been cut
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
    alpha: bool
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
        skipped = Fraction(str(options.start or 0))
        if length and skipped >= length:
            raise UpscaleError(f"it is only {length:.1f} s long; give an earlier --start")
        # An MPEG stream's clock starts anywhere. Other files keep their times as they are.
        origin = skipped + (first if container.format.name.startswith("mpeg") else 0)
        rate = fraction(stream.average_rate) or fraction(stream.guessed_rate)
        asked = options.duration and Fraction(str(options.duration))
        return Clip(
            path,
            stream.index,
            (frame.width, frame.height),
            turn,
            1 / aspect if turn.transposed else aspect,
            Colours.of(frame),
            alpha=any(part.is_alpha for part in frame.format.components)
            or "alpha_mode" in map(str.lower, stream.metadata),
            rate=(rate or _USUAL_RATE).limit_denominator(1001),
            time_base=fraction(stream.time_base),
            origin=origin,
            start=origin if skipped else None,
            end=origin + asked if asked else None,
            seconds=min(max(length - float(skipped), 0), options.duration or length),
        )


def counted_frames(clip: Clip) -> int:
    """One quick pass without decoding, so that a cut file is refused before hours of work."""
    count, last = 0, Fraction(0)
    with reading(clip.path) as container:
        for packet in container.demux():
            time = packet.dts if packet.pts is None else packet.pts
            if packet.is_corrupt and packet.stream.type in ("video", "audio"):
                raise DamagedError("some of its data is missing")
            if packet.size and time is not None:
                unit = fraction(packet.time_base)
                last = max(last, (time + (packet.duration or 0)) * unit)
                count += packet.stream_index == clip.stream and clip.holds(time * unit)
        claimed = (container.duration or 0) * _MICROSECOND
        if container.format.name == "avi":  # its duration is worked out from what is there
            claimed = container.streams[clip.stream].frames * clip.time_base
        if container.duration_estimation_method != "bitrate" and last < claimed - _MISSING_SECONDS:
            raise DamagedError(f"it ends after {float(last):.1f} s of {float(claimed):.1f}")
    return max(count, 1)


def decoded(container: Any, stream: Any) -> Iterator[Any]:
    """From the first key frame on, since what comes before it refers to frames that are gone."""
    started = False
    for number, packet in enumerate(container.demux(stream)):
        try:
            frames = packet.decode()
        except av().InvalidDataError:
            if started or number > _MOST_LEADING_PACKETS:
                raise
            continue
        for frame in frames:
            if started := started or not (frame.is_corrupt or frame.decode_error_flags):
                yield frame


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
