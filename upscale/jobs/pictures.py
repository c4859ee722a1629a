"""A picture file's job: what it will take, and doing it."""

import shutil
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

from upscale.engines.base import Advance, scaled
from upscale.images.description import Description, FrameBands, Page
from upscale.images.fit import PNG, TIFF, fitted, fitted_duration, fitted_pixels, natural_format
from upscale.images.format import Format
from upscale.images.read import NO_LIMIT, inspect, read_frames
from upscale.jobs.footprint import spare_memory
from upscale.jobs.job import Estimate, Job
from upscale.jobs.request import Request
from upscale.pipeline.enlarger import Enlarger
from upscale.pipeline.frames import enlarged_frames
from upscale.pipeline.sizing import chain_to
from upscale.system.errors import UpscaleError, changed_meanwhile
from upscale.system.files import new_file


class Outcome(NamedTuple):
    picture: Description
    copied: bool  # the file is large enough, and nothing else about it changes
    notes: list[str]
    warnings: list[str]


def estimate(source: Path, request: Request) -> Estimate:
    picture = inspect(source, request.megapixels)
    result, copied, notes, warnings = outcome(picture, request)
    macs, spares = 0, []
    for page, new in zip(picture.pages, result.pages, strict=False):
        chain = chain_to(request.goal, request.settings.model, page.size)
        macs += result.frames * page.pixels * chain.macs * (1 + new.alpha)
        if not copied:
            spares.append(spare_memory(page, new, result, chain, request.settings.model))
    usual = result.format.extension_for(result.pages[0])
    own = (source.suffix.lower(),) if copied else ()
    return Estimate(
        picture.pages[0].size,
        result.pages[0].size,
        (usual, *result.format.extensions, *own),
        result.pixels,
        macs,
        min(spares, default=0),
        notes=tuple(notes),
        warnings=tuple(warnings),
    )


def outcome(source: Description, request: Request) -> Outcome:
    """What the request makes of a picture."""
    asked = request.format if isinstance(request.format, Format) else None
    pages = tuple(_enlarged_page(page, request) for page in source.pages)
    result, notes = replace(source, pages=pages, quality=request.quality), []
    if all(request.goal.passes(page.size, request.settings.model) for page in source.pages):
        notes.append("already large enough")
        if asked in (None, source.format) and not (request.strip or request.dpi or request.quality):
            return Outcome(source, True, notes, [])
    kind, reason = (asked, None) if asked else natural_format(result)
    kind.check_installed()
    if reason:
        notes.append(f"saved as {kind.name}: {reason}")
    result, warnings = fitted(replace(result, lossy=source.lossy or bool(request.quality)), kind)
    if problem := kind.size_problem(result.pages[0].size):
        raise UpscaleError(f"{problem}; use {'a smaller size' if kind == PNG else '--format png'}")
    return Outcome(result, False, notes, [*source.left_out, *warnings])


def convert(job: Job, request: Request, enlarger: Enlarger, path: Path, advance: Advance) -> bool:
    """Write the result to `path`. Return whether it is only a copy."""
    source = inspect(job.source, request.megapixels)
    result, copied, *_ = outcome(source, request)
    if result.format.extension_for(result.pages[0]) != job.estimate.extensions[0]:
        raise changed_meanwhile()
    with new_file(path) as file:
        if copied:
            for _ in read_frames(job.source, source):  # a damaged file must not pass as done
                advance(1 / (source.frames * len(source.pages)))
            with job.source.open("rb") as original:
                shutil.copyfileobj(original, file)
        else:
            frames = _enlarged_frames(job, request, source, result, enlarger, advance)
            result.format.write(
                file, replace(result, threads=enlarger.compute.threads or 1), frames
            )
    return copied


def could_be_result(job: Job, request: Request) -> bool:
    """Whether an output of which there is no record is whole, and looks like this job's."""
    try:
        picture = inspect(job.output, NO_LIMIT)
        if picture.format not in (PNG, TIFF):  # whose headers show a cut, and which may be huge
            deque(read_frames(job.output, picture), maxlen=0)
    except UpscaleError:
        return False
    bare = all(page.metadata.is_bare for page in picture.pages)
    return picture.pages[0].size == job.estimate.new_size and (bare or not request.strip)


def _enlarged_page(page: Page, request: Request) -> Page:
    metadata = page.metadata.stripped() if request.strip else page.metadata
    if request.dpi:
        metadata = metadata.with_dpi((request.dpi, request.dpi), in_exif=False)
    return replace(page, size=request.goal.size_for(page.size), metadata=metadata)


def _enlarged_frames(
    job: Job,
    request: Request,
    source: Description,
    result: Description,
    enlarger: Enlarger,
    advance: Advance,
) -> Iterator[FrameBands]:
    stored = zip(
        result.each_frame, source.each_frame, read_frames(job.source, source), strict=False
    )
    frames = (
        (fitted_pixels(pixels, page, new), fitted_duration(time, source.format, result.format))
        for new, page, (pixels, time) in stored
    )
    goal, spare = request.goal, job.estimate.spare_memory
    if result.frames > 1:
        report, size = scaled(advance, 1 / result.frames), source.pages[0].size
        yield from starmap(FrameBands, enlarged_frames(enlarger, frames, size, goal, report, spare))
        return
    for new, (pixels, _) in zip(result.pages, frames, strict=True):
        report = scaled(advance, new.pixels / result.pixels)
        yield FrameBands(enlarger.bands(pixels, goal, report, spare))
