"""Doing one job. Every executor calls this, and nothing else."""

import errno
import time
from dataclasses import replace

from upscale.engines.base import Advance, DeviceError
from upscale.jobs import pictures, record, videos
from upscale.jobs.job import Job, Result, Stamp
from upscale.jobs.request import Request
from upscale.pipeline.enlarger import Enlarger
from upscale.system.errors import UpscaleError, changed_meanwhile, explain
from upscale.system.files import atomic_path, sha256_of

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def carry_out(
    planned: Result, request: Request, enlarger: Enlarger, advance: Advance, recorded: bool = True
) -> Result:
    """A bad file gives a failed result. Only what would fail every other job too is raised."""
    job, started = planned.job, time.perf_counter()
    if not job or planned.status != "planned":
        return planned
    try:
        advance(0)
        result = _written(planned, job, request, enlarger, advance, recorded)
    except DeviceError:
        raise
    except Exception as error:  # encoders raise classes of their own
        if isinstance(error, OSError) and error.errno in _DISK_FULL:
            raise UpscaleError(
                f"{job.output}: the disk is full; make room, then run again with --resume"
            ) from error
        ours = isinstance(error, UpscaleError | MemoryError) or getattr(error, "errno", None)
        result = planned.failed(explain(error) if ours else f"{job.output} could not be encoded")
    seconds = time.perf_counter() - started
    return replace(result, device=enlarger.compute.device, engine=enlarger.engine, seconds=seconds)


def _written(
    planned: Result,
    job: Job,
    request: Request,
    enlarger: Enlarger,
    advance: Advance,
    recorded: bool,
) -> Result:
    _check_unchanged(job)
    is_video, source = bool(job.estimate.video_frames), sha256_of(job.source)
    job.output.parent.mkdir(parents=True, exist_ok=True)
    made = None
    try:
        with atomic_path(job.output, job.replace) as path:
            if is_video:
                notes = videos.convert(job, request, enlarger, source, path, advance)
                result = replace(planned, status="done", notes=(*planned.notes, *notes))
            else:
                copied = pictures.convert(job, request, enlarger, path, advance)
                result = replace(planned, status="copied" if copied else "done")
            advance(0)  # which raises if the run has been stopped
            _check_unchanged(job)
            made = record.Made(job.output.name, sha256_of(path), source, request.recorded(is_video))
            if recorded:
                record.add(job.output.parent, made, job.in_folder)
    except FileExistsError:
        # It is no error if another run of this job came first.
        if not made or sha256_of(job.output) != made.result:
            raise
    if is_video:
        videos.remove_pieces(job)
    return replace(result, made=made)


def _check_unchanged(job: Job) -> None:
    if Stamp.of(job.source) != job.stamp:
        raise changed_meanwhile()
