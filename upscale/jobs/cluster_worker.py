"""What runs on a Dask worker. Each thread does one job at a time, on one core or the GPU."""

import contextlib
import os
import pickle
import threading
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from upscale.engines.base import Advance
from upscale.jobs import videos, work
from upscale.jobs.job import Job, Result
from upscale.jobs.request import Request
from upscale.pipeline.enlarger import Enlarger
from upscale.system import files
from upscale.system.errors import UpscaleError, explain
from upscale.system.resources import usable_cores, usable_memory

_PREPARING = threading.Lock()


@dataclass(frozen=True)
class Order:
    """The same for all of a run's tasks."""

    request: bytes  # still pickled, since unpickling it opens the model
    owner: str  # of the temporary files, so that the client can remove a dead worker's
    run: bytes  # a model's file may change between two runs


def problem(pickled_request: bytes, weights: list[str], sizes: dict[Path, int]) -> str | None:
    """Why this worker could not do the run."""
    for path, size in sizes.items():
        with contextlib.suppress(OSError):
            os.listdir(path.parent)  # a network disk may not look again otherwise
        if not os.path.isfile(path) or os.path.getsize(path) != size:
            return f"does not see this machine's {path.parent}; mount it there under the same path"
    try:
        settings = pickle.loads(pickled_request).settings
        settings.compute.resolved()
    except UpscaleError as error:
        return f"cannot run the job: {explain(error)}"
    return None if settings.model.fingerprint == weights else "has other weights for that model"


def carry_out(order: Order, pickled: bytes, pieces_made: object) -> Result:
    """`pieces_made` only makes Dask wait for them."""
    planned: Result = pickle.loads(pickled)
    request, enlarger = _prepared(order)
    assert planned.job
    planned = replace(planned, job=(job := _for_this_machine(planned.job)))
    return work.carry_out(planned, request, enlarger, _stop_if_cancelled(), recorded=job.in_folder)


def make_pieces(order: Order, pickled: bytes) -> None:
    """A failure is left for `carry_out`, which meets it again and reports it."""
    job, pieces, numbers = pickle.loads(pickled)
    request, enlarger = _prepared(order)
    with contextlib.suppress(UpscaleError, OSError, RuntimeError):
        videos.make_pieces(
            _for_this_machine(job), request, enlarger, pieces, numbers, _stop_if_cancelled()
        )


def _stop_if_cancelled() -> Advance:
    """Dask cannot stop a running task when its client is gone, so the task looks for itself."""
    import distributed

    worker = distributed.get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def check(share: float) -> None:
        if task.state == "cancelled":
            raise UpscaleError("the run was stopped")

    return check


def _prepared(order: Order) -> tuple[Request, Enlarger]:
    files.owner.set(order.owner)
    with _PREPARING:
        return _loaded(order)


@lru_cache(maxsize=2)
def _loaded(order: Order) -> tuple[Request, Enlarger]:
    request: Request = pickle.loads(order.request)
    compute = replace(request.settings.compute, threads=request.settings.compute.threads or 1)
    return request, Enlarger(replace(request.settings, compute=compute))


def _for_this_machine(job: Job) -> Job:
    spare = min(job.estimate.spare_memory, usable_memory() // (2 * usable_cores()))
    return replace(job, estimate=replace(job.estimate, spare_memory=spare))
