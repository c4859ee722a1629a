"""Joins a video's pieces and the input's other streams into the result."""

import heapq
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any

from upscale.video.clip import Clip
from upscale.video.containers import MOV, MP4, Container
from upscale.video.encoding import PIECE_MUXER, Encoding
from upscale.video.library import av, fraction, reading, url, writing
from upscale.video.streams import Converter, Copier, fates_of

# Tags that describe the old file's encoding, and would be false of the new.
_FALSE_TAGS = ("major_brand", "minor_version", "compatible_brands", "encoder", "duration")
_FALSE_VIDEO_TAGS = ("bps", "number_of_", "_statistics", "rotate", "alpha_mode", "vendor_id")


def join(
    path: Path,
    pieces: Sequence[Path],
    last_duration: int,
    encoding: Encoding,
    kind: Container,
    strip: bool,
) -> None:
    clip, fates = encoding.clip, fates_of(encoding.clip, kind, strip)
    with ExitStack() as stack:
        source = stack.enter_context(reading(clip.path))
        tags = {} if strip else _true_tags(source.metadata, _FALSE_TAGS)
        output = stack.enter_context(writing(path, kind.muxer, _muxer_options(kind, tags)))
        output.metadata.update(tags)
        if not strip:
            output.set_chapters(list(_chapters(source, clip)))
        video = _video_stream(output, pieces[0], encoding, kind)
        _describe_like(video, source.streams[clip.stream], strip, _FALSE_TAGS + _FALSE_VIDEO_TAGS)
        others: dict[int, Copier | Converter] = {}
        for index in sorted([*fates.copied, *fates.converted]):
            stream = source.streams[index]
            carrier = Copier if index in fates.copied else Converter
            others[index] = carrier(stream, output, clip, kind)
            _describe_like(others[index].stream, stream, strip, _FALSE_TAGS)
        frames = _frames(pieces, video, clip, last_duration)
        for packet in heapq.merge(frames, _other_packets(source, others), key=_seconds):
            output.mux(packet)


def _muxer_options(kind: Container, tags: dict[str, str]) -> dict[str, str]:
    if kind not in (MP4, MOV):
        return {}
    # A phone's tags have names such as com.apple.quicktime.make, which only this form holds.
    own_names = "+use_metadata_tags" if any("." in name for name in tags) else ""
    # A fine clock for the whole film, since late starts are counted in it.
    return {"movflags": f"+faststart+write_colr{own_names}", "movie_timescale": "90000"}


def _video_stream(output: Any, piece: Path, encoding: Encoding, kind: Container) -> Any:
    clip = encoding.clip
    with av().open(url(piece), format=PIECE_MUXER) as first:
        stream = output.add_stream_from_template(first.streams.video[0], opaque=True)
    stream.time_base, stream.sample_aspect_ratio = clip.time_base, clip.pixel_aspect
    stream.codec_context.sample_aspect_ratio = clip.pixel_aspect
    stream.codec_context.framerate = clip.rate
    clip.colours.tag_codec(stream.codec_context)
    if encoding.codec == "hevc" and kind in (MP4, MOV):
        stream.codec_context.codec_tag = "hvc1"  # the only form that Apple's players open
    return stream


def _describe_like(stream: Any, source: Any, strip: bool, false_tags: tuple[str, ...]) -> None:
    tags = _true_tags(source.metadata, false_tags)
    needed = ("language", "filename", "mimetype")  # to choose a track, and to use a font
    stream.metadata.clear()
    stream.metadata.update({n: v for n, v in tags.items() if not strip or n.lower() in needed})
    stream.disposition = source.disposition


def _true_tags(tags: dict[str, str], false_tags: tuple[str, ...]) -> dict[str, str]:
    true = (name for name in tags if not name.lower().startswith(false_tags))
    return {name: _as_utf8(tags[name]) for name in true}


def _as_utf8(text: str) -> str:
    """An AVI's tags are often Latin-1, whose bytes PyAV hands over as surrogates."""
    return re.sub("[\udc80-\udcff]", lambda odd: chr(ord(odd[0]) - 0xDC00), text)


def _chapters(source: Any, clip: Clip) -> Iterator[dict[str, Any]]:
    """Those that reach into the part that is asked for, cut to it."""
    for chapter in source.chapters():
        unit = fraction(chapter["time_base"])
        start, end = max(chapter["start"] * unit, clip.origin), chapter["end"] * unit
        end = end if clip.end is None else min(end, clip.end)
        if start < end:
            times = {"start": start, "end": end}
            yield chapter | {key: round((time - clip.origin) / unit) for key, time in times.items()}


def _frames(pieces: Sequence[Path], stream: Any, clip: Clip, last_duration: int) -> Iterator[Any]:
    """Each lasts until the next."""
    held = None
    for piece in pieces:
        with av().open(url(piece), format=PIECE_MUXER) as container:
            for packet in filter(lambda packet: packet.size, container.demux()):
                time = round(packet.pts * fraction(packet.time_base) / clip.time_base)
                packet.stream, packet.time_base = stream, clip.time_base
                packet.pts = packet.dts = time
                packet.duration = last_duration
                if held is not None:
                    held.duration = time - held.pts
                    yield held
                held = packet
    yield held


def _other_packets(source: Any, others: dict[int, Copier | Converter]) -> Iterator[Any]:
    timed = [source.streams[i] for i in others if source.streams[i].type != "attachment"]
    for packet in source.demux(timed) if timed else ():
        yield from others[packet.stream.index].packets(packet)


def _seconds(packet: Any) -> Fraction:
    seconds: Fraction = packet.pts * fraction(packet.time_base)
    return seconds
