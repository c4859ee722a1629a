"""Decides every output from headers alone, before any work is done."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from upscale.images.folders import files_in
from upscale.images.formats import PICTURE_EXTENSIONS
from upscale.jobs import pictures, videos
from upscale.jobs.job import Job, Result, Stamp
from upscale.jobs.request import Request
from upscale.system.errors import UpscaleError, UsageError, explain
from upscale.system.names import check_length, folded, real_place
from upscale.video.containers import VIDEO_EXTENSIONS, Container, demuxer_for

_EXTENSIONS = PICTURE_EXTENSIONS | VIDEO_EXTENSIONS


class Plan(NamedTuple):
    results: list[Result]  # each still "planned", unless it has been settled already
    passed_over: Counter[str]


class Destination(NamedTuple):
    """`--out`: one file, a folder, or neither."""

    file: Path | None = None
    folder: Path | None = None

    @property
    def extension(self) -> str | None:
        return self.file.suffix if self.file else None


class _Input(NamedTuple):
    source: Path
    folder: Path | None  # of its output; None where that goes beside it
    in_folder: bool


def destination_of(out: str | None, inputs: Sequence[Path]) -> Destination:
    if out is None:
        return Destination()
    path, single = Path(out), len(inputs) == 1 and not os.path.isdir(inputs[0])
    if out.endswith(("/", os.sep)) or os.path.isdir(path) or not path.suffix:
        return Destination(folder=path)
    if single:
        return Destination(file=path)
    if path.suffix.lower() in _EXTENSIONS:
        raise UsageError(f"{out} names one file, but there may be several; give --out a folder")
    return Destination(folder=path)


def make_plan(
    inputs: Sequence[Path],
    destination: Destination,
    request: Request,
    recursive: bool = False,
    with_videos: bool = False,
) -> Plan:
    passed_over: Counter[str] = Counter()
    named = _find(inputs, destination, request.goal.label, recursive, with_videos, passed_over)
    found = {(real_place(one.source), one.folder): one for one in named}.values()
    if not found:
        detail = f" (passed over: {counted(passed_over)})" if passed_over else ""
        raise UpscaleError(f"no pictures in {', '.join(map(str, inputs))}{detail}")
    results = _with_clashes_resolved([_planned(one, destination.file, request) for one in found])
    return Plan([_with_name_checked(result) for result in results], passed_over)


def counted(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {what}" for what, count in counts.items())


def _find(
    inputs: Sequence[Path],
    destination: Destination,
    label: str,
    recursive: bool,
    with_videos: bool,
    passed_over: Counter[str],
) -> Iterator[_Input]:
    roots = {p: destination.folder or _sibling(p, label) for p in inputs if os.path.isdir(p)}
    outputs = {os.path.realpath(root) for root in roots.values()}
    for path in inputs:
        if path not in roots:
            yield _Input(path, destination.folder, in_folder=False)
            continue
        for file in files_in(path, _EXTENSIONS, recursive, passed_over, outputs):
            if file.suffix.lower() in VIDEO_EXTENSIONS and not with_videos:
                passed_over["video (use --videos)"] += 1
            else:
                yield _Input(file, roots[path] / file.parent.relative_to(path), in_folder=True)


def _sibling(folder: Path, label: str) -> Path:
    named = folder.resolve() if folder.name in ("", "..") else folder
    return named.parent / f"{named.name}_{label}"


def _planned(one: _Input, file: Path | None, request: Request) -> Result:
    source, model = one.source, request.settings.model.name
    try:
        stamp, is_video = Stamp.of(source), bool(demuxer_for(source))
        # In a folder, a format is for the files of its own kind.
        if (
            request.format
            and not one.in_folder
            and is_video != isinstance(request.format, Container)
        ):
            kind = "a video" if is_video else "a picture"
            raise UpscaleError(f"it is {kind}, which cannot be written as {request.format.name}")
        estimate = (videos if is_video else pictures).estimate(source, request)
    except (UpscaleError, OSError) as error:
        return Result(source, None).failed(getattr(error, "strerror", None) or explain(error))
    known = source.suffix.lower() in _EXTENSIONS
    stem = source.stem if known else source.name
    if is_video:
        stem += request.video.label
    keeps_extension = known and source.suffix.lower() in estimate.extensions
    extension = source.suffix if keeps_extension else estimate.extensions[0]
    if one.folder:
        output = one.folder / f"{stem}{extension}"
    else:
        output = file or source.with_name(f"{stem}_{request.goal.label}_{model}{extension}")
    job = Job(source, output, stamp, estimate, one.in_folder)
    return Result(source, job, model=model, notes=estimate.notes, warnings=estimate.warnings)


def _with_clashes_resolved(results: list[Result]) -> Iterator[Result]:
    """Where a change of format makes two outputs clash, a.heic becomes a.heic.jpg."""
    names = Counter(folded(result.job.output) for result in results if result.job)
    for result in results:
        job = result.job
        if job and names[folded(job.output)] > 1 and job.output.suffix != job.source.suffix:
            longer = job.output.with_suffix(job.source.suffix + job.output.suffix)
            result = replace(result, job=replace(job, output=longer, clashing_name=job.output))
        yield result


def _with_name_checked(result: Result) -> Result:
    try:
        if result.job:
            check_length(result.job.output)
    except UpscaleError as error:
        return replace(result, job=None).failed(str(error))
    return result
