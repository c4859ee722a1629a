"""A video's other streams: which are copied, which converted, and which cannot be kept."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from upscale.video.clip import Clip
from upscale.video.containers import MKV, Container
from upscale.video.library import av, filtered, fraction, reading

_SAMPLE_RATE = 48000
_BITS_FOR_EACH_CHANNEL = 96_000  # a second
_NOT_IN_MATROSKA = ("pcm_dvd", "pcm_bluray", "pcm_mulaw", "pcm_alaw", "pcm_s8", "s302m")
_NAMES = {"audio": "sound", "subtitle": "subtitles", "attachment": "attachment"}


class Fates(NamedTuple):
    """Streams, by their index."""

    copied: list[int]
    converted: list[int]
    notes: list[str]
    warnings: list[str]


def fates_of(clip: Clip, kind: Container) -> Fates:
    fates = Fates([], [], [], [])
    with reading(clip.path) as container:
        for stream in container.streams:
            codec = stream.codec_context.codec.canonical_name if stream.codec_context else None
            if stream.index == clip.stream or codec == "dvd_nav_packet":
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
            elif not container.chapters():  # which an MP4 holds as such a stream
                fates.notes.append("a data stream, such as a timecode, is left out")
    return fates._replace(notes=list(dict.fromkeys(fates.notes)))


def _is_held(stream_type: str, codec: str | None, kind: Container) -> bool:
    if stream_type == "audio" and codec:
        return codec in kind.sound if kind.sound else codec not in _NOT_IN_MATROSKA
    if stream_type == "subtitle":
        return codec in kind.subtitles
    return stream_type == "attachment" and kind == MKV


class Copier:
    """Passes one stream's packets on, with their times counted from the clip's origin."""

    def __init__(self, source: Any, output: Any, clip: Clip) -> None:
        self.stream, self._clip = output.add_stream_from_template(source, opaque=True), clip
        self._last: int | None = None

    def packets(self, packet: Any) -> Iterator[Any]:
        time = packet.dts if packet.pts is None else packet.pts
        unit = fraction(packet.time_base)
        if not packet.size or time is None or not self._clip.holds(time * unit):
            return
        time -= round(self._clip.origin / unit)
        # Rounding can give two packets one time, which an MP4 does not take.
        if self.stream.type == "audio" and self._last is not None:
            time = max(time, self._last + 1)
        packet.pts = packet.dts = self._last = time
        packet.stream = self.stream
        yield packet


class Converter:
    """Encodes one stream of sound anew. It keeps its place in time, and so do its gaps."""

    def __init__(self, source: Any, output: Any, clip: Clip, kind: Container) -> None:
        self._clip, self._source, self._graph = clip, source, None
        channels = source.codec_context.layout.nb_channels
        layout = {1: "mono", 2: "stereo", 7: "7.1", 8: "7.1"}.get(channels, "5.1")
        self.stream = output.add_stream(kind.sound_encoder, _SAMPLE_RATE, layout=layout)
        self.stream.codec_context.bit_rate = _BITS_FOR_EACH_CHANNEL * channels
        self.stream.codec_context.time_base = Fraction(1, _SAMPLE_RATE)

    def packets(self, packet: Any) -> Iterator[Any]:
        for frame in packet.decode():
            unit = fraction(frame.time_base) or fraction(self._source.time_base)
            if frame.pts is not None and self._clip.holds(frame.pts * unit):
                frame.pts -= round(self._clip.origin / unit)
                yield from self._encoded(frame)
        if not packet.size:  # the last
            yield from self._encoded(None) if self._graph else ()
            yield from self.stream.encode(None)

    def _encoded(self, frame: Any) -> Iterator[Any]:
        graph = self._graph = self._graph or self._resampler(frame)
        for resampled in filtered(graph, frame):
            yield from self.stream.encode(resampled)

    def _resampler(self, frame: Any) -> Any:
        graph = av().filter.Graph()
        source = graph.add_abuffer(template=frame, time_base=self._source.time_base)
        # `async` fills a gap with silence, where an encoder would close it and drift.
        resample = graph.add("aresample", f"{_SAMPLE_RATE}:async=1")
        graph.link_nodes(source, resample, graph.add("abuffersink")).configure()
        return graph
