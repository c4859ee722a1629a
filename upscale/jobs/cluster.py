"""Carries out a plan on the workers of a Dask scheduler, which share this machine's disk."""

import os
import pickle
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from upscale import __version__
from upscale.jobs import cluster_worker, record, videos
from upscale.jobs.job import Job, Result
from upscale.jobs.request import Request
from upscale.jobs.run import JobAdvance, jobs_to_do
from upscale.system import files
from upscale.system.arithmetic import ceil_div
from upscale.system.errors import UpscaleError, explain, extra_module
from upscale.system.names import nearest_existing

_CONNECT_SECONDS = 5
_EMPTY_SECONDS = 60  # that a cluster may be without workers, as while its last one restarts
_JOBS_AHEAD = 2048  # so that a scheduler's memory does not grow with the folder
_TASKS_A_THREAD = 4  # for one video. Each decodes from the start, so more would waste time.


class _Sent(NamedTuple):
    planned: Result
    future: Any = None
    pieces: videos.Pieces | None = None


@contextmanager
def connected(address: str, results: list[Result], request: Request) -> Iterator[Any]:
    """A client for a cluster whose every worker could do these jobs."""
    distributed = extra_module("distributed", "cluster", "--cluster")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise UpscaleError(
            f"no Dask scheduler answers at {address}; check that it runs, and its address"
        ) from error
    with client:
        _check_workers(client, address, jobs_to_do(results), request)
        try:
            yield client
        except (distributed.CancelledError, distributed.comm.CommClosedError) as error:
            raise UpscaleError(
                f"the scheduler at {address} is gone; go on with --resume"
            ) from error


def run_on_cluster(
    client: Any, results: list[Result], request: Request, advance: JobAdvance
) -> Generator[Result]:
    """Yield each result, in order, once it is final. Dask gives a dead worker's job to another."""
    order = cluster_worker.Order(pickle.dumps(request), files.own_name(), os.urandom(8))
    folders = {job.output.parent for job in jobs_to_do(results)}
    for folder in folders:
        files.remove_abandoned(folder)
    coming = (_send(client, order, planned, request) for planned in results)
    under_way = deque(islice(coming, _JOBS_AHEAD))
    try:
        while under_way:
            yield _received(client, under_way.popleft(), advance)
            under_way.extend(islice(coming, 1))
    finally:
        for planned, future, _ in under_way:  # after a stop: those that had finished out of turn
            if planned.job and future and future.status == "finished":
                with suppress(Exception):
                    _record_if_single(planned.job, future.result(timeout=1))
        for folder in folders:
            files.remove_own(folder)  # what dead workers left


def _check_workers(client: Any, address: str, jobs: list[Job], request: Request) -> None:
    if not client.nthreads():
        raise UpscaleError(f"the scheduler at {address} has no workers; start `dask worker` there")

    def version() -> str:
        """Defined in here so that it travels whole, to a worker that may have none of our code."""
        import upscale

        return upscale.__version__

    versions = client.run(version, on_error="return")
    for worker, theirs in versions.items():
        if theirs != __version__:
            has = f"upscale {theirs}" if isinstance(theirs, str) else "no upscale"
            raise UpscaleError(f"the worker {worker} has {has}; install {__version__} there")
    inputs = {job.source.parent: job for job in jobs}.values()  # one of each folder will do
    folders = {nearest_existing(job.output.parent).absolute() for job in jobs}
    marks = [files.temporary_name(folder) for folder in folders]
    try:
        for mark in marks:
            mark.touch()
        sizes = {job.source.absolute(): job.stamp.size for job in inputs} | dict.fromkeys(marks, 0)
        weights = request.settings.model.fingerprint
        problems = client.run(cluster_worker.problem, pickle.dumps(request), weights, sizes)
    finally:
        for mark in marks:
            mark.unlink(missing_ok=True)
    for worker, problem in problems.items():
        if problem:
            raise UpscaleError(f"the worker {worker} {problem}")


def _send(client: Any, order: cluster_worker.Order, planned: Result, request: Request) -> _Sent:
    """Jobs go pickled, or Dask would take them apart in search of its own tasks."""
    if not planned.job or planned.status != "planned":
        return _Sent(planned)
    job, pieces, parts = planned.job, None, []
    job = replace(job, source=job.source.absolute(), output=job.output.absolute())
    if job.estimate.video_frames:
        try:
            pieces = videos.pieces_of(job, request, files.sha256_of(job.source))
        except (UpscaleError, OSError) as error:
            return _Sent(planned.failed(explain(error)))
        missing = pieces.missing()
        each = max(ceil_div(len(missing), _TASKS_A_THREAD * sum(client.nthreads().values())), 1)
        for start in range(0, len(missing), each):
            task = pickle.dumps((job, pieces, missing[start : start + each]))
            parts.append(client.submit(cluster_worker.make_pieces, order, task, pure=False))
    # As if resumed, so that it takes up the pieces.
    remote = replace(planned, job=replace(job, resume=True))
    future = client.submit(cluster_worker.carry_out, order, pickle.dumps(remote), parts, pure=False)
    return _Sent(planned, future, pieces)


def _received(client: Any, sent: _Sent, advance: JobAdvance) -> Result:
    import distributed

    planned, future, pieces = sent
    if not (future and planned.job):
        return planned
    job, shown, last_worker_seen = planned.job, 0.0, time.monotonic()
    while True:
        try:
            result: Result = future.result(timeout=1)
            break
        except distributed.KilledWorker:
            return planned.failed("each worker that tried it died; it may need more memory")
        except TimeoutError:
            share = pieces.share_done() if pieces else 0
            advance(job, share - shown)
            shown = share
            if client.nthreads():
                last_worker_seen = time.monotonic()
            elif time.monotonic() - last_worker_seen > _EMPTY_SECONDS:
                raise UpscaleError("the cluster has no workers left; go on with --resume") from None
    advance(job, 1 - shown)
    _record_if_single(job, result)
    notes = tuple(note for note in result.notes if not note.startswith(videos.RESUMED))
    return replace(result, source=planned.source, job=job, notes=notes)


def _record_if_single(job: Job, result: Result) -> None:
    """A single file's record is in this user's home, which no worker writes to."""
    if result.made and not job.in_folder:
        record.add(job.output.parent, result.made, in_folder=False)
