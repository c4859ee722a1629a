"""Encodes one piece of a video into a file of its own."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from upscale.images.pixels import Size
from upscale.system.errors import UpscaleError
from upscale.system.threads import made_ahead
from upscale.video.clip import Clip
from upscale.video.codecs import CODECS
from upscale.video.decoding import Frame
from upscale.video.library import av, url, writing

# A fragmented MP4 would round some times, and Matroska all of them. NUT keeps any time base.
PIECE_MUXER = "nut"
_THREADS = 4  # on every machine, since their number changes what an encoder writes


@dataclass(frozen=True)
class Encoding:
    clip: Clip
    codec: str
    quality: int | None
    size: Size  # even, unless the codec is lossless

    @property
    def pixel_format(self) -> str:
        sampling = "444" if CODECS[self.codec].lossless else "420"
        return f"yuv{sampling}p{'10le' if self.clip.colours.deep else ''}"


def encode_piece(path: Path, frames: Iterable[Frame], encoding: Encoding) -> None:
    """The encoder works on each frame while the caller makes the next."""
    clip, (width, height) = encoding.clip, encoding.size
    with writing(path, PIECE_MUXER) as container:
        stream = _video_stream(container, encoding)

        def encode(item: Frame) -> None:
            pixels, timing = item
            missing = (0, height - pixels.shape[0]), (0, width - pixels.shape[1]), (0, 0)
            whole = np.pad(pixels, missing, "edge") if np.any(missing) else pixels
            frame = clip.colours.to_frame(whole, encoding.pixel_format)
            frame.pts, frame.time_base = timing.time, clip.time_base
            container.mux(stream.encode(frame))

        for _ in made_ahead(encode, frames, 1):
            pass
        container.mux(stream.encode(None))


def _video_stream(container: Any, encoding: Encoding) -> Any:
    clip, codec = encoding.clip, CODECS[encoding.codec]
    stream = container.add_stream(codec.encoder, clip.rate, codec.options_for(encoding.quality))
    context = stream.codec_context
    context.width, context.height = encoding.size
    context.pix_fmt, context.sample_aspect_ratio = encoding.pixel_format, clip.pixel_aspect
    stream.time_base = context.time_base = clip.time_base
    context.thread_count, context.thread_type = _THREADS, "AUTO"
    clip.colours.tag_codec(context)
    try:
        context.open()
    except av().FFmpegError as error:
        width, height = encoding.size
        raise UpscaleError(
            f"the {encoding.codec} encoder does not take {width}×{height}; try another --codec"
        ) from error
    return stream


def frames_in(piece: Path) -> int:
    """0 if it is absent or cannot be read."""
    try:
        with av().open(url(piece), format=PIECE_MUXER) as container:
            return sum(1 for packet in container.demux() if packet.size)
    except av().FFmpegError:
        return 0
