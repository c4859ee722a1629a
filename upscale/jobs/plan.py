"""Decides every output from headers alone, before any work is done."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from upscale.errors import UpscaleError, UsageError
from upscale.images import formats
from upscale.images.description import Description
from upscale.images.folders import pictures_in
from upscale.images.inspect import inspect
from upscale.images.pixels import Size
from upscale.jobs.footprint import check_memory
from upscale.jobs.request import Request
from upscale.sizing import Chain, chain_for


@dataclass
class Job:
    """One file. It holds no metadata, so that a plan of many thousands stays small."""

    source: Path
    output: Path | None = None
    status: str = "planned"  # then "done", "copied", "skipped" or "failed"
    error: str | None = None
    model: str | None = None
    device: str | None = None
    size: Size | None = None
    new_size: Size | None = None
    pixels: int = 0  # of the output, in all its frames
    macs: int = 0
    seconds: float | None = None
    replace: bool = False
    clashing_name: Path | None = None  # the output that it would have had by itself
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def fail(self, error: str) -> None:
        self.status, self.error = "failed", error


class Plan(NamedTuple):
    jobs: list[Job]
    passed_over: Counter[str]


class Destination(NamedTuple):
    """`--out`: one file, a folder, or neither."""

    file: Path | None = None
    folder: Path | None = None


def destination_of(out: str | None, inputs: Sequence[Path]) -> Destination:
    if out is None:
        return Destination()
    path, single = Path(out), len(inputs) == 1 and not inputs[0].is_dir()
    if out.endswith(("/", os.sep)) or path.is_dir() or not path.suffix:
        return Destination(folder=path)
    if single:
        return Destination(file=path)
    if path.suffix.lower() in formats.PICTURE_EXTENSIONS:
        raise UsageError(f"{out} names one picture, but there may be several; give --out a folder")
    return Destination(folder=path)


def make_plan(
    inputs: Sequence[Path], destination: Destination, request: Request, recursive: bool = False
) -> Plan:
    passed_over: Counter[str] = Counter()
    named = _find(inputs, destination, request.goal.label, recursive, passed_over)
    found = {(real_place(source), folder): (source, folder) for source, folder in named}.values()
    if not found:
        detail = f" (passed over: {counted(passed_over)})" if passed_over else ""
        raise UpscaleError(f"no pictures in {', '.join(map(str, inputs))}{detail}")
    jobs = [_job(source, folder, destination.file, request) for source, folder in found]
    _keep_old_extensions(jobs)
    return Plan(jobs, passed_over)


def real_place(path: Path) -> Path:
    """The same for every way to spell one name in one folder."""
    return Path(os.path.realpath(path.parent), path.name)


def counted(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {what}" for what, count in counts.items())


def _find(
    inputs: Sequence[Path],
    destination: Destination,
    label: str,
    recursive: bool,
    passed_over: Counter[str],
) -> Iterator[tuple[Path, Path | None]]:
    """Each picture and its output's folder; None where the output goes beside it."""
    roots = {p: destination.folder or _sibling(p, label) for p in inputs if os.path.isdir(p)}
    outputs = {os.path.realpath(root) for root in roots.values()}
    for path in inputs:
        if path in roots:
            for picture in pictures_in(path, recursive, passed_over, outputs):
                yield picture, roots[path] / picture.parent.relative_to(path)
        else:
            yield path, destination.folder


def _sibling(folder: Path, label: str) -> Path:
    named = folder.resolve() if folder.name in ("", "..") else folder
    return named.parent / f"{named.name}_{label}"


def _job(source: Path, folder: Path | None, file: Path | None, request: Request) -> Job:
    job = Job(source)
    try:
        picture = inspect(source, request.megapixels)
        model, outcome = request.model, request.outcome(picture)
        result = outcome.picture
        job.model, job.notes, job.warnings = model.name, outcome.notes, outcome.warnings
        job.size, job.new_size, job.pixels = (
            picture.pages[0].size,
            result.pages[0].size,
            result.pixels,
        )
        for page, new in zip(picture.pages, result.pages, strict=False):
            passes = request.goal.passes(page.size, model)
            chain = Chain(0, ()) if passes else chain_for(model, page.size, new.size)
            job.macs += result.frames * page.pixels * chain.macs * (1 + new.alpha)
            if not outcome.copied:
                check_memory(page, new, result, chain)
    except UpscaleError as error:
        job.fail(str(error))
        return job
    known = source.suffix.lower() in formats.PICTURE_EXTENSIONS
    stem = source.stem if known else source.name
    extension = source.suffix if outcome.copied and known else _extension(source, result)
    if folder:
        job.output = folder / f"{stem}{extension}"
    else:
        job.output = file or source.with_name(
            f"{stem}_{request.goal.label}_{model.name}{extension}"
        )
    return job


def _extension(source: Path, result: Description) -> str:
    if source.suffix.lower() in result.format.extensions:
        return source.suffix
    if result.format is formats.PNM:
        return ".pgm" if result.pages[0].channels == 1 else ".ppm"
    return result.format.extensions[0]


def _keep_old_extensions(jobs: list[Job]) -> None:
    """Where a change of format makes two outputs clash, a.heic becomes a.heic.jpg."""
    # Without regard to case, since a.JPG and a.jpg are one file on macOS and Windows.
    names = Counter(str(job.output).casefold() for job in jobs)
    for job in jobs:
        if (
            job.output
            and names[str(job.output).casefold()] > 1
            and job.output.suffix != job.source.suffix
        ):
            job.clashing_name = job.output
            job.output = job.output.with_suffix(job.source.suffix + job.output.suffix)
