"""Choosing a result's format, and fitting the picture to what that format holds."""

from dataclasses import replace

from upscale.images import formats
from upscale.images.colour import to_srgb
from upscale.images.description import Description, Page
from upscale.images.formats import Format
from upscale.images.metadata import Metadata
from upscale.images.pixels import Pixels, as_type, on_white

_JPEG_SEGMENT_BYTES = 65500


def natural_format(result: Description) -> tuple[Format, str | None]:
    """The input's own format where it holds `result`; otherwise another, and the reason."""
    own = formats.JPEG if result.format is formats.HEIC else result.format
    problems = [own.size_problem(page.size) for page in result.pages]
    problems += [f"{own.name} cannot hold {what}" for what in _beyond(result, own)]
    if own is formats.GIF and result.frames == 1:
        problems.append("GIF holds only 256 colours")
    if own is formats.AVIF and not result.lossy:
        problems.append("AVIF would not be lossless")
    if problem := next(filter(None, problems), None):
        return formats.TIFF if result.pages[0].bits > formats.PNG.bits else formats.PNG, problem
    return own, None if own is result.format else "upscale does not write HEIC"


def fitted(result: Description, kind: Format) -> tuple[Description, list[str]]:
    """`result` as a file of this `kind`, and a warning for each thing that it loses."""
    warnings = [
        f"{kind.name} cannot hold {what}: {outcome}"
        for what, outcome in _beyond(result, kind).items()
    ]
    if kind is formats.GIF and result.format is not kind:
        warnings.append("GIF holds only 256 colours, and no partial transparency")
    pages = tuple(_fitted_page(page, kind) for page in result.pages[: None if kind.pages else 1])
    frames = result.frames if kind.animation else 1
    return replace(result, format=kind, pages=pages, frames=frames), warnings


def fitted_pixels(pixels: Pixels, source: Page, result: Page) -> Pixels:
    if source.metadata.icc and not result.metadata.icc:
        pixels = to_srgb(pixels, source.metadata.icc)
    return as_type(pixels if result.alpha else on_white(pixels), result.dtype)


def _beyond(picture: Description, kind: Format) -> dict[str, str]:
    """What this `kind` of file cannot hold, and what becomes of each."""
    page, beyond = picture.pages[0], {}
    if page.alpha and not kind.alpha:
        beyond["alpha"] = "it is flattened onto white"
    if page.bits > kind.bits:
        beyond[f"{page.bits}-bit depth"] = f"it is reduced to {kind.bits} bits"
    if picture.frames > 1 and not kind.animation:
        beyond["animation"] = f"only the first of {picture.frames} frames is kept"
    if picture.frames > 1 and picture.plays and kind is formats.AVIF:  # as Pillow writes it
        beyond["a count of plays"] = "it loops for ever"
    if len(picture.pages) > 1 and not kind.pages:
        beyond["pages"] = f"only the first of {len(picture.pages)} is kept"
    if _has_own_colour_space(page.metadata) and kind is not formats.PNG:
        beyond["this colour space"] = "colours may shift"
    for name, block in (("EXIF", page.metadata.exif), ("XMP", page.metadata.xmp)):
        if kind is formats.JPEG and block and not _within_jpeg_segment(block):
            beyond[f"so much {name}"] = "it is left out"
    return beyond


def _has_own_colour_space(metadata: Metadata) -> bool:
    """By PNG's chunks alone, and far from sRGB."""
    chunks = dict(metadata.colour_chunks)
    gamma = int.from_bytes(chunks.get(b"gAMA", b"")) / 100_000
    odd_gamma = gamma > 0 and abs(gamma - 1 / 2.2) > 0.02 and b"sRGB" not in chunks
    return not metadata.icc and (b"cICP" in chunks or odd_gamma)


def _fitted_page(page: Page, kind: Format) -> Page:
    metadata = page.metadata if kind.metadata else Metadata(dpi=page.metadata.dpi)
    if page.channels < 3 and not kind.grey:
        metadata = replace(metadata, icc=None)  # a grey profile is invalid in an RGB file
    if kind is formats.JPEG:
        metadata = replace(
            metadata,
            exif=_within_jpeg_segment(metadata.exif),
            xmp=_within_jpeg_segment(metadata.xmp),
            iptc=_within_jpeg_segment(metadata.iptc),
            comment=_within_jpeg_segment(metadata.comment),
        )
    if kind in (formats.WEBP, formats.AVIF) and metadata.dpi:
        metadata = metadata.with_dpi(metadata.dpi, in_exif=True)  # they have no other place for it
    channels = page.channels - (page.alpha and not kind.alpha)
    dtype = page.dtype if page.bits <= kind.bits else f"uint{kind.bits}"
    return replace(page, channels=channels, dtype=dtype, metadata=metadata)


def _within_jpeg_segment(block: bytes | None) -> bytes | None:
    return block if block and len(block) <= _JPEG_SEGMENT_BYTES else None
