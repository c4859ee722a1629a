"""What becomes of a job whose output exists. Nothing is replaced unless we can show we made it."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from upscale.jobs import pictures, record
from upscale.jobs.job import Job, Result
from upscale.jobs.request import Request
from upscale.system.errors import explain
from upscale.system.files import sha256_of

_WAY_OUT = "so it stays; move it, or use --overwrite"


def resumed(results: list[Result], request: Request) -> Iterator[Result]:
    records = cache(record.read)
    jobs = [result.job for result in results if result.job]
    # Before its rival arrived, such a job may have written the name that is now the rival's.
    doubtful = {job.clashing_name for job in jobs if not os.path.lexists(job.output)}
    for result in results:
        if not (job := result.job):
            yield result
            continue
        result = replace(result, job=(job := replace(job, resume=True)))
        try:
            if not os.path.lexists(job.output):
                yield result
            elif made := records(job.output.parent).get(job.output.name):
                yield _by_record(result, job, made, request)
            else:
                yield _without_record(result, job, job.output in doubtful, request)
        except OSError as error:
            yield result.failed(explain(error))


def _by_record(result: Result, job: Job, made: list[record.Made], request: Request) -> Result:
    present = sha256_of(job.output)
    if not (ours := [one for one in made if one.result == present]):
        return result.failed(f"{job.output} is not the file that upscale made, {_WAY_OUT}")
    wanted = sha256_of(job.source), request.recorded(bool(job.estimate.video_frames))
    if any((one.source, one.options) == wanted for one in ours):
        return replace(result, status="skipped", warnings=())
    return replace(result, job=replace(job, replace=True))


def _without_record(result: Result, job: Job, doubtful: bool, request: Request) -> Result:
    """As in a folder from a release that kept no record. Which model made it is unknown."""
    if doubtful or job.estimate.video_frames or not pictures.could_be_result(job, request):
        return result.failed(
            f"{job.output} is not this job's result as far as we can tell, {_WAY_OUT}"
        )
    older = job.output.stat().st_mtime_ns < job.stamp.modified
    warnings = (f"{job.output} is older than it; --overwrite redoes it",) if older else ()
    notes = ("it has the right size, but there is no record of what made it",)
    return replace(result, status="skipped", model=None, notes=notes, warnings=warnings)
