"""Carries out a plan. One bad file never stops the others."""

import errno
import shutil
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import cache
from itertools import groupby
from typing import Any, BinaryIO

from upscale.atomic import atomic_file, remove_abandoned
from upscale.engines.base import Advance, scaled
from upscale.engines.devices import worth_a_gpu
from upscale.errors import UpscaleError, explain
from upscale.images import orientation
from upscale.images.description import Description, FrameBands
from upscale.images.fit import fitted_pixels
from upscale.images.inspect import inspect
from upscale.images.read import read_frames
from upscale.images.write import write_picture
from upscale.jobs.plan import Job
from upscale.jobs.request import Request
from upscale.resources import thread_count
from upscale.sizing import Goal
from upscale.upscaler import Upscaler

# Outputs up to this size run side by side, a thread each, so that nothing waits for an encoder.
_SMALL_PIXELS = 4_000_000
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


class Runner:
    def __init__(
        self, request: Request, jobs: list[Job], device: str, threads: int | None, **options: Any
    ) -> None:
        """`options` are those of `Upscaler`."""
        self._request, self._jobs, self._threads = request, jobs, thread_count(threads)
        # As for tied weights: a rough cost is enough to choose the device.
        turns = len(orientation.UP_TO_TURNS) if options.get("ensemble") else 1
        macs = turns * sum(job.macs for job in jobs if job.status == "planned")
        if (
            device == "auto"
            and options.get("precision") != "fp16"
            and not worth_a_gpu(macs, self._threads)
        ):
            device = "cpu"
        self._upscaler = cache(
            lambda threads: Upscaler(request.model, device=device, threads=threads, **options)
        )
        self._upscaler(self._threads)  # so that a dry run checks the options
        self._stopped = threading.Event()

    def run(self, advance: Callable[[Job, float], None]) -> Generator[Job]:
        """Yield each job, in order, once it has its final status."""
        jobs = self._jobs
        for folder in {job.output.parent for job in jobs if job.output}:
            remove_abandoned(folder)
        for small, group in groupby(jobs, lambda job: job.pixels <= _SMALL_PIXELS):
            members = list(group)
            if small and sum(job.status == "planned" for job in members) >= 4 * self._threads:
                with ThreadPoolExecutor(self._threads) as pool:
                    try:
                        yield from pool.map(lambda job: self._attempt(job, 1, advance), members)
                    except BaseException:
                        self._stopped.set()
                        raise
            else:
                yield from (self._attempt(job, self._threads, advance) for job in members)

    def _attempt(self, job: Job, threads: int, advance: Callable[[Job, float], None]) -> Job:
        if job.status != "planned" or not job.output:
            return job

        def report(share: float) -> None:
            if self._stopped.is_set():
                raise CancelledError
            advance(job, share)

        started = time.perf_counter()
        upscaler = self._upscaler(threads)
        try:
            report(0)
            job.output.parent.mkdir(parents=True, exist_ok=True)
            with atomic_file(job.output, job.replace) as file:
                status = self._convert(job, upscaler, file, report)
            job.status = status
        except Exception as error:  # encoders raise classes of their own
            if isinstance(error, OSError) and error.errno in _DISK_FULL:
                raise UpscaleError(
                    f"{job.output}: the disk is full; make room, then run again with --resume"
                ) from error
            job.fail(explain(error))
        job.device, job.seconds = upscaler.device, time.perf_counter() - started
        return job

    def _convert(self, job: Job, upscaler: Upscaler, file: BinaryIO, advance: Advance) -> str:
        source = inspect(job.source, self._request.megapixels)
        outcome = self._request.outcome(source)
        if outcome.copied:
            for _ in read_frames(job.source, source):  # a damaged file must not pass as done
                advance(1 / (source.frames * len(source.pages)))
            with job.source.open("rb") as original:
                shutil.copyfileobj(original, file)
            return "copied"
        write_picture(
            file,
            outcome.picture,
            _upscaled(job, source, outcome.picture, self._request.goal, upscaler, advance),
        )
        return "done"


def _upscaled(
    job: Job,
    source: Description,
    result: Description,
    goal: Goal,
    upscaler: Upscaler,
    advance: Advance,
) -> Iterator[FrameBands]:
    frames = zip(
        result.each_frame, source.each_frame, read_frames(job.source, source), strict=False
    )
    for new, page, (pixels, milliseconds) in frames:
        report = scaled(advance, new.pixels / result.pixels)
        yield FrameBands(
            upscaler.bands(fitted_pixels(pixels, page, new), goal, report), milliseconds
        )
