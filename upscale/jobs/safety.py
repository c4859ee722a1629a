"""The checks that refuse a whole run, because it could harm a file."""

import os
from collections.abc import Iterable
from pathlib import Path

from upscale.atomic import temporary_name
from upscale.errors import UpscaleError
from upscale.images.inspect import inspect_whole
from upscale.jobs.plan import Job, real_place


def check_outputs(jobs: list[Job], overwrite: bool, resume: bool, strip: bool) -> None:
    """Refuse a harmful run, and mark the jobs that may replace a file or are done already."""
    inputs = {_identity(job.source): job.source for job in jobs}
    claimed: dict[Path, Job] = {}
    existing = []
    # Before its rival arrived, such a job may have written the name that is now the rival's.
    doubtful = {job.clashing_name for job in jobs if job.output and not os.path.lexists(job.output)}
    for job in jobs:
        if not (output := job.output):
            continue
        _check_replaceable(output, inputs)
        other = claimed.setdefault(real_place(output), job)
        if other is not job:
            raise UpscaleError(
                f"{other.source} and {job.source} would both be written to {output}; "
                "rename one, or run them apart with different --out folders"
            )
        job.replace = overwrite or resume
        if os.path.lexists(output):
            existing.append(output)
            if resume and output not in doubtful and _is_done(job, output, strip):
                job.status = "skipped"
    if existing and not (overwrite or resume):
        others = f", as do {len(existing) - 1} more outputs" if len(existing) > 1 else ""
        raise UpscaleError(
            f"{existing[0]} exists{others}; "
            "use --resume to skip what is done, or --overwrite to replace it"
        )
    for folder in {job.output.parent for job in jobs if job.output and job.status == "planned"}:
        _check_writable(folder)


def prepare_output(output: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    """The same care for the commands that write a single file."""
    _check_replaceable(output, {_identity(path): path for path in inputs})
    if os.path.lexists(output) and not overwrite:
        raise UpscaleError(f"{output} exists; use --overwrite to replace it")
    _check_writable(output.parent)
    output.parent.mkdir(parents=True, exist_ok=True)


def _check_replaceable(output: Path, inputs: dict[tuple[int, int] | None, Path]) -> None:
    if os.path.exists(output) and not os.path.isfile(output):
        raise UpscaleError(
            f"{output} exists, and is no ordinary file; move it, or give another --out"
        )
    if (identity := _identity(output)) and identity in inputs:
        raise UpscaleError(
            f"the output {output} is the input {inputs[identity]}, which is never replaced; "
            "give another --out"
        )


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name of a file, through links too."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _is_done(job: Job, output: Path, strip: bool) -> bool:
    try:
        picture = inspect_whole(output)
    except UpscaleError:
        return False
    if strip and not all(page.metadata.is_bare for page in picture.pages):
        return False
    right_size = picture.pages[0].size == job.new_size
    return right_size and output.stat().st_mtime_ns >= job.source.stat().st_mtime_ns


def _check_writable(folder: Path) -> None:
    """By trying, since permission bits do not show a read-only disk."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    probe = temporary_name(nearest)
    try:
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError as error:
        raise UpscaleError(
            f"cannot write to {folder} ({error.strerror}); give another --out"
        ) from error
