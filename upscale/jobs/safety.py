"""The checks that refuse a whole run, because it could harm a file."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from upscale.jobs.job import Job, Result
from upscale.system.errors import UpscaleError
from upscale.system.files import temporary_name
from upscale.system.names import are_one_name, check_length, folded, nearest_existing, real_place


def check_outputs(results: list[Result], may_exist: bool) -> None:
    inputs = {_identity(result.source): result.source for result in results}
    jobs = [result.job for result in results if result.job]
    for job in jobs:
        _check_replaceable(job.output, inputs)
    _check_distinct(jobs)
    existing = [job.output for job in jobs if os.path.lexists(job.output)]
    if existing and not may_exist:
        others = f", as do {len(existing) - 1} more outputs" if len(existing) > 1 else ""
        raise UpscaleError(
            f"{existing[0]} exists{others}; "
            "use --resume to skip what is done and redo what had other options, "
            "or --overwrite to replace it"
        )


def check_writable(folder: Path) -> None:
    """By trying, since permission bits do not show a read-only disk."""
    probe = temporary_name(nearest_existing(folder))
    try:
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError as error:
        raise UpscaleError(
            f"cannot write to {folder} ({error.strerror}); give another --out"
        ) from error


def prepare_output(output: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    """The same care for the commands that write a single file."""
    check_length(output)
    _check_replaceable(output, {_identity(path): path for path in inputs})
    if os.path.lexists(output) and not overwrite:
        raise UpscaleError(f"{output} exists; use --overwrite to replace it")
    check_writable(output.parent)
    output.parent.mkdir(parents=True, exist_ok=True)


def _check_distinct(jobs: list[Job]) -> None:
    alike: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        place = real_place(job.output)
        for other in alike[folded(place)]:
            if are_one_name(place, real_place(other.output)):
                raise UpscaleError(
                    f"{other.source} and {job.source} would both be written to {job.output}; "
                    "rename one, or run them apart with different --out folders"
                )
        alike[folded(place)].append(job)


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
