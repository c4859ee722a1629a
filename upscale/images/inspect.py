"""Describes a picture file from its headers alone, by content and not by name."""

import os
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, PngImagePlugin, UnidentifiedImageError
from PIL.ExifTags import Base
from PIL.IcoImagePlugin import IcoImageFile

from upscale.errors import UpscaleError, explain
from upscale.images import formats, png
from upscale.images.description import Description, upright_page
from upscale.images.exif import SHORT, Entry, Exif
from upscale.images.gif_read import may_be_clear, stored_pieces
from upscale.images.metadata import Chunk
from upscale.images.pixels import expanded_mode
from upscale.resources import DEFAULT_MEGAPIXELS

_PILLOW_NAMES = {
    "PPM" if k is formats.PNM else k.name.upper(): k
    for k in formats.WRITTEN
    if k is not formats.TIFF
}
_PILLOW_FORMATS = _PILLOW_NAMES | {"MPO": formats.JPEG}  # a phone's MPO is one picture

_RAW = re.compile(
    rb"II\*\0.{4}CR|IIR[OS]|MMOR|IIU\0|FUJIFILMCCD|.{4}ftypcrx |II.{4}HEAPCCDR|\0MRM|FOVb",
    re.DOTALL,
)
_TIFF = re.compile(rb"II[*+]\0|MM\0[*+]")
_HEIF_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx"}
_HEAD_BYTES = 1 << 16
_MOST_TEXT_BYTES = 1 << 24
_NO_LIMIT = 1e12  # megapixels
_JPEG_END = b"\xff\xd9"


def inspect(path: Path, megapixels: float = DEFAULT_MEGAPIXELS) -> Description:
    """Errors give the cause and the way out, and leave naming the file to the caller."""
    # Pillow's own guard, at twice this, covers the formats that decode on opening.
    Image.MAX_IMAGE_PIXELS = int(min(megapixels, _NO_LIMIT) * 1e6)
    PngImagePlugin.MAX_TEXT_CHUNK = _MOST_TEXT_BYTES
    if os.path.exists(path) and not os.path.isfile(path):
        raise UpscaleError("not an ordinary file; pipe a stream into `upscale -`")
    with decoding(), path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        file.seek(0)
        if not head:
            raise UpscaleError("the file is empty")
        if _RAW.match(head):
            raise UpscaleError(formats.RAW_ADVICE)
        if _TIFF.match(head):
            from upscale.images.tiff_read import describe_tiff

            picture = describe_tiff(file)
        elif head[4:8] == b"ftyp" and _HEIF_BRANDS & set(
            re.findall(rb"(?s).{4}", head[8 : int.from_bytes(head[:4])])
        ):
            picture = _describe_heic(file, head)
        else:
            picture = _describe_with_pillow(file, head, megapixels)
    for page in picture.pages:
        _check_size(page.size, megapixels)
    return picture


def inspect_whole(path: Path) -> Description:
    """For a result of ours, of any size. It also finds a cut JPEG, whose header shows no cut."""
    picture = inspect(path, _NO_LIMIT)
    if picture.format is formats.JPEG:
        with path.open("rb") as file:
            file.seek(-len(_JPEG_END), os.SEEK_END)
            if file.read() != _JPEG_END:
                raise UpscaleError("truncated")
    return picture


@contextmanager
def decoding() -> Iterator[None]:
    """Decoders raise almost anything on a damaged file."""
    try:
        yield
    except (UpscaleError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise _too_large("the picture", (Image.MAX_IMAGE_PIXELS or 0) / 1e6) from error
    except UnidentifiedImageError as error:
        names = ", ".join(kind.name for kind in formats.READ)
        raise UpscaleError(f"damaged, or not a picture that upscale reads ({names})") from error
    except Exception as error:
        if isinstance(error, OSError) and error.filename and error.strerror:
            raise UpscaleError(error.strerror) from error
        raise UpscaleError(f"damaged or truncated ({explain(error)})") from error


def open_with_pillow(file: BinaryIO) -> Image.Image:
    image = Image.open(file, formats=list(_PILLOW_NAMES))
    # An icon's own picture, since the wrapper drops a palette's transparency.
    return image.ico.getimage(image.size) if isinstance(image, IcoImageFile) else image


def open_heic(file: BinaryIO) -> Any:
    try:
        import pillow_heif
    except ImportError:
        raise UpscaleError(
            "HEIC needs the heic extra: run `pip install '.[heic]'` in upscale's folder"
        ) from None
    return pillow_heif.open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)


def _check_size(size: tuple[int, int], megapixels: float) -> None:
    if size[0] * size[1] > megapixels * 1e6:
        raise _too_large(f"{size[0]}×{size[1]}", megapixels)
    if min(size) < 1:
        raise UpscaleError("damaged: it claims to have no pixels")


def _too_large(subject: str, megapixels: float) -> UpscaleError:
    return UpscaleError(
        f"{subject} is over the limit of {megapixels:g} megapixels; raise it with --max-megapixels"
    )


def _describe_heic(file: BinaryIO, head: bytes) -> Description:
    heic = open_heic(file)
    mode, _, bits = heic.mode.partition(";")
    exif = Exif.parse(heic.info.get("exif"))
    exif.tags[Base.Orientation] = Entry(SHORT, np.ones(1))  # the decoder has turned it already
    page = upright_page(heic.size, len(mode), "uint16" if bits else "uint8", heic.info, exif)
    return Description(formats.HEIC, (page.with_chunks(_code_points(head, heic.info)),), lossy=True)


def _describe_with_pillow(file: BinaryIO, head: bytes, megapixels: float) -> Description:
    image = open_with_pillow(file)
    _check_size(image.size, megapixels)
    kind = _PILLOW_FORMATS.get(image.format or "", formats.ICO)
    if head.startswith(b"\0\0\1\0") and kind is formats.PNG:
        kind = formats.ICO  # which holds a PNG
    info = image.info
    frames = getattr(image, "n_frames", 1) - info.get("default_image", 0) if kind.animation else 1
    picture = Description(kind, (), max(frames, 1), info.get("loop", 0))
    channels, deep = len(expanded_mode(image)), False
    chunks: tuple[list[Chunk], list[Chunk]] = [], []
    match kind:
        case formats.PNG:
            stored = png.small_chunks(file)
            bits, colour_type = dict(stored)[b"IHDR"][8:10]
            channels = (3 if colour_type & 2 else 1) + image.has_transparency_data
            chunks, deep = _sort_png_chunks(stored, info), bits == 16
        case formats.JPEG:
            if info.get("jfif_unit") not in (1, 2):
                info.pop("dpi", None)  # EXIF's, or a 72 that Pillow made up
            picture = replace(picture, lossy=True)
        case formats.WEBP:
            picture = replace(picture, lossy=_webp_is_lossy(file))
        case formats.AVIF:
            deep = bool(re.search(rb"(?s)av1C\x81.[\x40-\x7f\xc0-\xff]", head))
            stores_rgb = re.search(rb"(?s)colrnclx.{4}\0\0", head)  # only lossless ones do
            picture, chunks = replace(picture, lossy=not stores_rgb), (_code_points(head, info), [])
        case formats.GIF:
            pieces = stored_pieces(file)
            for left, top, right, bottom in (piece.box for piece in pieces):
                _check_size((right - left, bottom - top), megapixels)
            repeats = info.get("loop")  # after the first play; 0 is for ever
            plays = 0 if repeats == 0 else 1 + (repeats or 0)
            picture = replace(picture, frames=len(pieces), plays=plays)
            channels = 3 + may_be_clear(pieces, image.size)
        case formats.PNM:
            channels, deep = len(image.getbands()), pnm_peak(image) > 255
    if deep and frames > 1:
        picture, deep = replace(picture, left_out=("a deep animation is read at 8 bits",)), False
    dtype = "float32" if image.mode == "F" else "uint16" if deep else "uint8"
    page = upright_page(
        image.size, channels, dtype, info, Exif.parse(info.get("exif")), cmyk=image.mode == "CMYK"
    )
    return replace(picture, pages=(page.with_chunks(*chunks),))


def pnm_peak(image: Any) -> int:
    """The file's largest value, which Pillow keeps only as an argument for its decoder."""
    tile = image.tile[0]
    if image.mode == "I":
        return 65535
    return 255 if tile.codec_name == "raw" or image.mode == "1" else int(tile.args[-1])


def _sort_png_chunks(chunks: list[Chunk], info: dict[Any, Any]) -> tuple[list[Chunk], list[Chunk]]:
    """The colour chunks and the others to keep. EXIF and XMP go into `info`.

    Texts leave `info`, where one named "dpi" would pass for the resolution.
    """
    other = []
    texts = {key: info.pop(key) for key in list(info) if isinstance(info[key], str)}
    for name in ("exif", "xmp"):
        if profile := texts.get(f"Raw profile type {name}"):  # ImageMagick's older form
            info[name] = bytes.fromhex("".join(profile.split()[2:]))
    for tag, data in chunks:
        if tag == b"eXIf":
            info["exif"] = data
        elif tag == b"iTXt" and data.startswith(png.XMP_KEYWORD):
            fields = data.removeprefix(png.XMP_KEYWORD)
            text = fields[2:].split(b"\0", 2)[-1]
            info["xmp"] = (
                zlib.decompressobj().decompress(text, _MOST_TEXT_BYTES) if fields[0] else text
            )
        elif tag in png.TEXT_CHUNKS:
            # ImageMagick's copies of the EXIF data would bring the orientation back.
            other += (
                [] if data.startswith((b"Raw profile type", b"exif:", b"tiff:")) else [(tag, data)]
            )
        elif tag == b"pHYs" and "aspect" in info:
            other.append((tag, data))
    return [chunk for chunk in chunks if chunk[0] in png.COLOUR_CHUNKS], other


def _code_points(head: bytes, info: dict[Any, Any]) -> list[Chunk]:
    """A wide-gamut or HDR colour space that HEIC or AVIF states by number, as PNG's cICP."""
    match = re.search(rb"(?s)colrnclx\0(.)\0(.)", head)
    if (
        not match
        or info.get("icc_profile")
        or (match[1][0] in (0, 1, 2, 5, 6) and match[2][0] in (0, 1, 2, 6, 13))
    ):
        return []
    return [(b"cICP", match[1] + match[2] + b"\0\1")]


def _webp_is_lossy(file: BinaryIO) -> bool:
    file.seek(12)
    while len(head := file.read(8)) == 8:
        tag, length = struct.unpack("<4sI", head)
        if tag == b"VP8 ":
            return True
        file.seek(16 if tag == b"ANMF" else length + length % 2, 1)  # a frame holds chunks
    return False
