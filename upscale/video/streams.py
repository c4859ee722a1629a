"""A video's other streams: which are copied, which converted, and which cannot be kept."""

import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from upscale.images.format import DamagedError
from upscale.video.clip import Clip
from upscale.video.containers import MKV, MOV, MP4, Container
from upscale.video.library import av, filtered, fraction, reading

_SAMPLE_RATE = 48000
_BITS_FOR_EACH_CHANNEL = 96_000  # a second
_PRIMING_SECONDS = Fraction(1, 20)  # of sound before the start, which its decoder needs
_NAMES = {"audio": "sound", "subtitle": "subtitles", "attachment": "attachment"}


class Fates(NamedTuple):
    """Streams, by their index."""

    copied: list[int]
    converted: list[int]
    notes: list[str]
    warnings: list[str]


def fates_of(clip: Clip, kind: Container, strip: bool) -> Fates:
    fates = Fates([], [], [], [])
    with reading(clip.path) as container:
        for stream in container.streams:
            codec = stream.codec_context.codec.canonical_name if stream.codec_context else None
            if stream.index == clip.stream or codec == "dvd_nav_packet":
                continue
            if strip and stream.type == "attachment" and not _is_font(stream):
                continue
            if _is_held(stream.type, codec, kind):
                fates.copied.append(stream.index)
            elif stream.type == "audio" and codec:
                fates.converted.append(stream.index)
                encoder = kind.sound_encoder.removeprefix("lib")
                fates.notes.append(f"{codec} sound converted to {encoder}")
            elif stream.type in _NAMES:
                what = " ".join(filter(None, [codec, _NAMES[stream.type]]))
                advice = "; try --format mkv" if _is_held(stream.type, codec, MKV) else ""
                fates.warnings.append(f"{kind.name} cannot hold its {what}, left out{advice}")
            elif stream.type == "video":
                fates.warnings.append("its cover picture or second video stream is left out")
            elif not (container.chapters() or "timecode" in stream.metadata):  # kept otherwise
                fates.notes.append("a data stream is left out")
    return fates._replace(notes=list(dict.fromkeys(fates.notes)))


def _is_held(stream_type: str, codec: str | None, kind: Container) -> bool:
    if stream_type == "audio" and codec:
        return codec in kind.sound
    if stream_type == "subtitle":
        return codec in kind.subtitles
    return stream_type == "attachment" and kind == MKV


def _is_font(stream: Any) -> bool:
    return bool(re.search("font|opentype", stream.mimetype or ""))


class Copier:
    """Passes one stream's packets on, with their times counted from the clip's origin."""

    def __init__(self, source: Any, output: Any, clip: Clip, kind: Container) -> None:
        self.stream, self._clip = output.add_stream_from_template(source, opaque=True), clip
        self._has_edits = kind in (MP4, MOV)  # which can hide what lies before the start
        self._last: int | None = None
        codec = self.stream.codec_context
        # A trimmed MP4 states what it hides as padding. If we drop that, none is left to skip.
        drops = source.type == "audio" and (clip.start or not self._has_edits)
        if drops and codec.initial_padding > _PRIMING_SECONDS * codec.sample_rate:
            codec.initial_padding = 0

    def packets(self, packet: Any) -> Iterator[Any]:
        time = packet.dts if packet.pts is None else packet.pts
        if not packet.size or time is None:
            return
        unit = fraction(packet.time_base)
        origin, is_sound = round(self._clip.origin / unit), self.stream.type == "audio"
        if not is_sound and time < origin < time + (packet.duration or 0):  # showing already
            time, packet.duration = origin, time + packet.duration - origin
        trimmed_away = not self._has_edits and (time - origin) * unit < -_PRIMING_SECONDS
        if trimmed_away or not (time == origin or self._clip.holds(time * unit)):
            return
        time -= origin
        if is_sound and self._last is not None:  # an MP4 takes no two packets of one time
            time = max(time, self._last + 1 if self._has_edits else self._last)
        packet.pts = packet.dts = self._last = time
        packet.stream = self.stream
        yield packet


class Converter:
    """Encodes one stream of sound anew. It keeps its place in time, and so do its gaps."""

    def __init__(self, source: Any, output: Any, clip: Clip, kind: Container) -> None:
        self._clip, self._source, self._graph = clip, source, None
        self._kind: tuple[str, str, int] | None = None
        channels = source.codec_context.layout.nb_channels
        layout = {1: "mono", 2: "stereo", 7: "7.1", 8: "7.1"}.get(channels, "5.1")
        self.stream = output.add_stream(kind.sound_encoder, _SAMPLE_RATE, layout=layout)
        self.stream.codec_context.bit_rate = _BITS_FOR_EACH_CHANNEL * channels
        self.stream.codec_context.time_base = Fraction(1, _SAMPLE_RATE)

    def packets(self, packet: Any) -> Iterator[Any]:
        try:
            frames = packet.decode()
        except av().InvalidDataError as error:
            if not self._clip.is_recording:  # which starts and stops in the middle of a packet
                raise DamagedError("its sound cannot be decoded") from error
            frames = []
        for frame in frames:
            unit = fraction(frame.time_base) or fraction(self._source.time_base)
            if frame.pts is not None and self._clip.holds(frame.pts * unit):
                frame.pts -= round(self._clip.origin / unit)
                yield from self._encoded(frame)
        if not packet.size:  # the last
            yield from self._encoded(None) if self._graph else ()
            yield from self.stream.encode(None)

    def _encoded(self, frame: Any) -> Iterator[Any]:
        if frame and (kind := (frame.format.name, frame.layout.name, frame.rate)) != self._kind:
            yield from self._encoded(None) if self._graph else ()  # a broadcast may change it
            self._graph, self._kind = self._resampler(frame), kind
        for resampled in filtered(self._graph, frame):
            yield from self.stream.encode(resampled)

    def _resampler(self, frame: Any) -> Any:
        graph = av().filter.Graph()
        source = graph.add_abuffer(template=frame, time_base=self._source.time_base)
        # `async` fills a gap with silence, where an encoder would close it and drift.
        resample = graph.add("aresample", f"{_SAMPLE_RATE}:async=1")
        codec = self.stream.codec_context
        form = graph.add("aformat", f"{codec.format.name}:{_SAMPLE_RATE}:{codec.layout.name}")
        graph.link_nodes(source, resample, form, graph.add("abuffersink")).configure()
        return graph
