"""Describes a picture file from its headers alone, by content and not by name."""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from PIL import ExifTags, Image, UnidentifiedImageError

from upscale.errors import UpscaleError, explain
from upscale.images import formats, png
from upscale.images.description import Description, upright_page
from upscale.images.metadata import Chunk, parsed_exif
from upscale.images.pixels import expanded_mode

DEFAULT_MEGAPIXELS = 300
PILLOW_FORMATS = {
    "PPM" if k is formats.PNM else k.name.upper(): k
    for k in formats.WRITTEN
    if k is not formats.TIFF
}

_RAW = re.compile(
    rb"II\*\0.{4}CR|IIR[OS]|MMOR|IIU\0|FUJIFILMCCD|.{4}ftypcrx |II.{4}HEAPCCDR|\0MRM|FOVb",
    re.DOTALL,
)
_TIFF = re.compile(rb"II[*+]\0|MM\0[*+]")
_HEIF_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx"}
_HEAD_BYTES = 1 << 16
_MOST_XMP_BYTES = 1 << 24
_JPEG_QUALITY_50 = 3688  # the sum of libjpeg's luminance table


def inspect(path: Path, megapixels: float = DEFAULT_MEGAPIXELS) -> Description:
    """Errors give the cause and the way out, and leave naming the file to the caller."""
    # Pillow's own guard, at twice this, covers the formats that decode on opening.
    Image.MAX_IMAGE_PIXELS = int(megapixels * 1e6)
    if path.exists() and not path.is_file():
        raise UpscaleError("not an ordinary file; pipe a stream into `upscale -`")
    with decoding(), path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        file.seek(0)
        if not head:
            raise UpscaleError("the file is empty")
        if _RAW.match(head):
            raise UpscaleError(formats.RAW_ADVICE)
        if _TIFF.match(head):
            from upscale.images.tiff import describe_tiff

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
    exif = parsed_exif(heic.info.get("exif"))
    exif.pop(ExifTags.Base.Orientation, None)  # the decoder has turned it already
    page = upright_page(heic.size, len(mode), "uint16" if bits else "uint8", heic.info, exif)
    return Description(formats.HEIC, (page.with_chunks(_code_points(head, heic.info)),), lossy=True)


def _describe_with_pillow(file: BinaryIO, head: bytes, megapixels: float) -> Description:
    with Image.open(file, formats=list(PILLOW_FORMATS)) as image:
        _check_size(image.size, megapixels)
        kind = PILLOW_FORMATS.get(image.format or "", formats.JPEG)  # a phone's MPO is a JPEG
        info, channels, deep = image.info, len(expanded_mode(image)), False
        colour: list[Chunk] = []
        other: list[Chunk] = []
        lossy, quality = False, None
        plays = info.get("loop", 0)
        match kind:
            case formats.PNG:
                chunks = png.small_chunks(file)
                bits, colour_type = dict(chunks)[b"IHDR"][8:10]
                deep, channels = (
                    bits == 16,
                    (3 if colour_type & 2 else 1) + image.has_transparency_data,
                )
                colour, other = _sort_png_chunks(chunks, info)
            case formats.JPEG:
                lossy, quality = True, _jpeg_quality(image.quantization[min(image.quantization)])  # type: ignore[attr-defined]
            case formats.WEBP:
                lossy = _webp_is_lossy(file)
            case formats.AVIF:
                deep = bool(re.search(rb"(?s)av1C\x81.[\x40-\x7f\xc0-\xff]", head))
                lossy = not re.search(
                    rb"(?s)colrnclx.{4}\0\0", head
                )  # lossless ones store RGB as it is
                colour = _code_points(head, info)
            case formats.GIF:
                # GIF counts the repeats after the first play.
                plays, channels = (
                    plays and plays + 1 if "loop" in info else 1,
                    3 + image.has_transparency_data,
                )
            case formats.PNM:
                deep = pnm_peak(image) > 255
                channels = len(image.getbands())
        dtype = "float32" if image.mode == "F" else "uint16" if deep else "uint8"
        # The base class's method, since PNG's own decodes the picture.
        try:
            exif = Image.Image.getexif(image)
        except (SyntaxError, ValueError, struct.error):
            exif = Image.Exif()
        page = upright_page(image.size, channels, dtype, info, exif, cmyk=image.mode == "CMYK")
        hidden_first = bool(info.get("default_image"))  # what viewers without APNG show
        frames = max(getattr(image, "n_frames", 1) - hidden_first, 1) if kind.animation else 1
    if deep and frames > 1:
        if kind is formats.PNG:
            raise UpscaleError(
                "16-bit animation cannot be read in full; save it as 8 bits, or as frames"
            )
        page = replace(page, dtype="uint8")
    return Description(kind, (page.with_chunks(colour, other),), frames, plays, lossy, quality)


def pnm_peak(image: Any) -> int:
    """The file's largest value, which Pillow keeps only as an argument for its decoder."""
    tile = image.tile[0]
    return (
        65535
        if image.mode == "I"
        else int(tile.args[-1])
        if tile.codec_name != "raw" and image.mode != "1"
        else 255
    )


def _sort_png_chunks(chunks: list[Chunk], info: dict[Any, Any]) -> tuple[list[Chunk], list[Chunk]]:
    """The colour chunks and the others to keep. EXIF and XMP go into `info`."""
    other = []
    for tag, data in chunks:
        if tag == b"eXIf":
            info["exif"] = data
        elif tag == b"iTXt" and data.startswith(png.XMP_KEYWORD):
            fields = data.removeprefix(png.XMP_KEYWORD)
            text = fields[2:].split(b"\0", 2)[-1]
            info["xmp"] = (
                zlib.decompressobj().decompress(text, _MOST_XMP_BYTES) if fields[0] else text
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


def _jpeg_quality(table: list[int]) -> float:
    percent = 100 * sum(table) / _JPEG_QUALITY_50
    return 100 - percent / 2 if percent <= 100 else 5000 / percent


def _webp_is_lossy(file: BinaryIO) -> bool:
    file.seek(12)
    while len(head := file.read(8)) == 8:
        tag, length = struct.unpack("<4sI", head)
        if tag == b"VP8 ":
            return True
        file.seek(16 if tag == b"ANMF" else length + length % 2, 1)  # a frame holds chunks
    return False
