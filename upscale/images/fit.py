"""Choosing a result's format, and fitting the picture to what that format holds."""

from dataclasses import replace

from upscale.images.colour import to_srgb
from upscale.images.description import Description, Page
from upscale.images.format import Format
from upscale.images.formats import format_named
from upscale.images.metadata import Metadata
from upscale.images.pixels import Pixels, as_type, on_white

PNG, TIFF = format_named("png"), format_named("tiff")
# Browsers show a frame of up to 10 ms for 100, and files are made to look right in browsers.
_NO_DELAY, _DELAY_SHOWN = 10, 100


def natural_format(result: Description) -> tuple[Format, str | None]:
    """The input's own format where it holds `result`; otherwise another, and the reason."""
    source = result.format
    own = format_named(source.stand_in) if source.stand_in else source
    problems = [own.size_problem(page.size) for page in result.pages]
    problems += [f"{own.name} cannot hold {what}" for what in _beyond(result, own)]
    problems.append(own.reason_to_leave(result))
    if problem := next(filter(None, problems), None):
        return TIFF if result.pages[0].bits > PNG.bits else PNG, problem
    return own, f"upscale does not write {source.name}" if source.stand_in else None


def fitted(result: Description, kind: Format) -> tuple[Description, list[str]]:
    """`result` as a file of this `kind`, and a warning for each thing that it loses."""
    warnings = [
        f"{kind.name} cannot hold {what}: {outcome}"
        for what, outcome in _beyond(result, kind).items()
    ]
    pages = tuple(_fitted_page(page, kind) for page in result.pages[: None if kind.pages else 1])
    frames = result.frames if kind.animation else 1
    return replace(result, format=kind, pages=pages, frames=frames), warnings


def fitted_pixels(pixels: Pixels, source: Page, result: Page) -> Pixels:
    if source.metadata.icc and not result.metadata.icc:
        pixels = to_srgb(pixels, source.metadata.icc)
    return as_type(pixels if result.alpha else on_white(pixels), result.dtype)


def fitted_duration(milliseconds: float, source: Format, result: Format) -> float:
    return _DELAY_SHOWN if milliseconds <= _NO_DELAY and source != result else milliseconds


def _beyond(picture: Description, kind: Format) -> dict[str, str]:
    """What this `kind` of file cannot hold, and what becomes of each."""
    page, beyond = picture.pages[0], {}
    if page.alpha and not kind.alpha:
        beyond["alpha"] = "it is flattened onto white"
    if page.bits > kind.bits:
        beyond[f"{page.bits}-bit depth"] = f"it is reduced to {kind.bits} bits"
    if picture.frames > 1 and not kind.animation:
        beyond["animation"] = f"only the first of {picture.frames} frames is kept"
    if len(picture.pages) > 1 and not kind.pages:
        beyond["pages"] = f"only the first of {len(picture.pages)} is kept"
    if _has_own_colour_space(page.metadata) and not kind.colour_chunks:
        beyond["this colour space"] = "colours may shift"
    return beyond | kind.other_losses(picture)


def _has_own_colour_space(metadata: Metadata) -> bool:
    """By PNG's chunks alone, and far from sRGB."""
    chunks = dict(metadata.colour_chunks)
    gamma = int.from_bytes(chunks.get(b"gAMA", b"")) / 100_000
    odd_gamma = gamma > 0 and abs(gamma - 1 / 2.2) > 0.02 and b"sRGB" not in chunks
    return not metadata.icc and (b"cICP" in chunks or odd_gamma)


def _fitted_page(page: Page, kind: Format) -> Page:
    metadata = kind.fitted_metadata(page.metadata)
    if page.channels < 3 and not kind.grey:
        metadata = replace(metadata, icc=None)  # a grey profile is invalid in an RGB file
    channels = page.channels - (page.alpha and not kind.alpha)
    dtype = page.dtype if page.bits <= kind.bits else f"uint{kind.bits}"
    return replace(page, channels=channels, dtype=dtype, metadata=metadata)
