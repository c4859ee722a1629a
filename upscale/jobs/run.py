"""Makes a plan safe, and carries it out on this machine's threads."""

import threading
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

from upscale.jobs.job import Job, Result
from upscale.jobs.request import Request
from upscale.jobs.resuming import resumed
from upscale.jobs.safety import check_outputs, check_writable
from upscale.jobs.work import carry_out
from upscale.pipeline.enlarger import Enlarger
from upscale.system.errors import UsageError
from upscale.system.files import remove_abandoned

JobAdvance = Callable[[Job, float], None]
# Outputs up to this size run side by side, a thread each, so that nothing waits for an encoder.
_SMALL_PIXELS = 4_000_000
_SIDE_BY_SIDE_BYTES = 200_000_000  # about the most that such a job takes


def made_safe(
    results: list[Result], request: Request, overwrite: bool = False, resume: bool = False
) -> list[Result]:
    """Refuse a harmful run. Settle the jobs that are done, and mark those that may replace."""
    if resume and overwrite:
        raise UsageError("give --resume or --overwrite, not both")
    check_outputs(results, may_exist=overwrite or resume)
    if resume:
        results = list(resumed(results, request))
    if overwrite:
        results = [replace(r, job=r.job and replace(r.job, replace=True)) for r in results]
    for folder in {job.output.parent for job in jobs_to_do(results)}:
        check_writable(folder)
    return results


def jobs_to_do(results: list[Result]) -> list[Job]:
    return [result.job for result in results if result.job and result.status == "planned"]


def enlarger_for(results: list[Result], request: Request) -> Enlarger:
    settings = request.settings
    turns = 2 if settings.ensemble else 1  # as for tied weights; a rough cost will do
    macs = turns * sum(job.estimate.macs for job in jobs_to_do(results))
    return Enlarger(replace(settings, compute=settings.compute.suited_to(macs)))


def run_here(
    results: list[Result],
    request: Request,
    enlarger: Enlarger,
    advance: JobAdvance,
    recorded: bool = True,
    swept: set[Path] | None = None,
) -> Generator[Result]:
    """Yield each result, in order, once it is final. One bad file never stops the others.

    `swept` collects the folders that have been cleared of killed runs' files, to list each once.
    """
    threads, stopped = enlarger.lanes, threading.Event()

    def attempt(enlarger: Enlarger, planned: Result) -> Result:
        def report(share: float) -> None:
            if stopped.is_set():
                raise CancelledError
            if planned.job:
                advance(planned.job, share)

        return carry_out(planned, request, enlarger, report, recorded)

    def is_small(planned: Result) -> bool:
        if not planned.job:
            return True
        estimate = planned.job.estimate
        room = not estimate.macs or estimate.spare_memory >= threads * _SIDE_BY_SIDE_BYTES
        return estimate.pixels <= _SMALL_PIXELS and room

    swept = set() if swept is None else swept
    for folder in {result.job.output.parent.absolute() for result in results if result.job} - swept:
        remove_abandoned(folder)
        swept.add(folder)
    for small, group in groupby(results, is_small):
        members = list(group)
        if small and len(jobs_to_do(members)) >= 4 * threads:
            with ThreadPoolExecutor(threads) as pool:
                try:
                    yield from pool.map(partial(attempt, enlarger.for_one_lane), members)
                except BaseException:
                    stopped.set()
                    raise
        else:
            yield from map(partial(attempt, enlarger), members)
