"""The kinds of video file: how each is known, and what it can hold."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from upscale.images import heif
from upscale.images.formats import READ
from upscale.system.errors import UsageError


@dataclass(frozen=True)
class Container:
    name: str
    extensions: tuple[str, ...]
    muxer: str
    video: tuple[str, ...]  # our names for the codecs; the first is the default
    # FFmpeg's names for what players take from it.
    sound: tuple[str, ...]
    subtitles: tuple[str, ...]
    sound_encoder: str = "aac"  # for any other sound


_MP4_SOUND = ("aac", "mp3", "ac3", "eac3", "alac")
_PCM = ("pcm_s16le", "pcm_s16be", "pcm_s24le", "pcm_s24be", "pcm_s32le", "pcm_f32le")
_MKV_SOUND = ("mp2", "opus", "vorbis", "flac", "dts", "truehd", "wavpack", "pcm_u8")
_MKV_SUBTITLES = ("subrip", "ass", "webvtt", "dvd_subtitle", "dvb_subtitle", "hdmv_pgs_subtitle")
MP4 = Container(
    "MP4",
    (".mp4", ".m4v"),
    "mp4",
    ("h264", "hevc", "av1", "vp9"),
    (*_MP4_SOUND, "opus", "flac"),
    ("mov_text",),
)
MOV = Container("MOV", (".mov",), "mov", ("h264", "hevc"), (*_MP4_SOUND, *_PCM), ("mov_text",))
MKV = Container(
    "MKV",
    (".mkv",),
    "matroska",
    ("h264", "hevc", "av1", "vp9", "ffv1"),
    (*_MP4_SOUND, *_PCM, *_MKV_SOUND),
    _MKV_SUBTITLES,
)
WEBM = Container(
    "WebM", (".webm",), "webm", ("vp9", "av1"), ("opus", "vorbis"), ("webvtt",), "libopus"
)
WRITTEN = (MP4, MOV, MKV, WEBM)
_ONLY_READ = {".avi", ".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".3gp", ".dv"}
VIDEO_EXTENSIONS = {extension for kind in WRITTEN for extension in kind.extensions} | _ONLY_READ

# Naming the demuxer keeps FFmpeg from following a playlist to other files.
_SIGNATURES = {
    "mov": rb".{4}(ftyp(?!crx )|moov|mdat|wide|free)",
    "matroska": rb"\x1aE\xdf\xa3",
    "avi": rb"RIFF.{4}AVI ",
    "mpeg": rb"\0\0\x01\xba",
    "dv": rb"\x1f\x07\0[\x3f\xbf]",
    "mpegts": rb".{0,191}((G.{187}){4}|(G.{191}){4})G",  # it may start in mid-packet
}
_HEAD_BYTES = 1024
_PICTURE_BRANDS = {b"mif1", b"msf1", b"avif", b"avis", b"heic", b"heix"}


def container_named(name: str) -> Container | None:
    """For an output. None if the name is no video's."""
    extension = f".{name.lower().removeprefix('.')}"
    if extension in _ONLY_READ:
        names = ", ".join(kind.extensions[0][1:] for kind in WRITTEN)
        raise UsageError(f"upscale cannot write '{name}'; for a video, use one of {names}")
    return next((kind for kind in WRITTEN if extension in kind.extensions), None)


def demuxer_for(path: Path) -> str | None:
    """By the file's content. None if it is no video."""
    head = _head(path)
    if heif.brands(head) & _PICTURE_BRANDS:
        return None
    found = next((name for name, sign in _SIGNATURES.items() if re.match(sign, head, re.S)), None)
    # A flat picture can look like a transport stream, whose only mark is a G every so often.
    return None if found == "mpegts" and any(kind.recognises(head) for kind in READ) else found


def own_container(path: Path) -> Container | None:
    """None for a kind that is only read."""
    head, demuxer = _head(path), demuxer_for(path)
    if demuxer == "matroska":
        return WEBM if b"webm" in head[:64] else MKV
    if demuxer == "mov":
        brands = heif.brands(head)
        return MP4 if brands and b"qt  " not in brands else MOV
    return None


def _head(path: Path) -> bytes:
    if not os.path.isfile(path):  # opening a pipe would wait for ever
        return b""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)
