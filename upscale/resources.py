"""The cores and memory that this process may use, inside a container too."""

import contextlib
import math
import os
from pathlib import Path

from upscale.errors import UsageError

DEFAULT_MEGAPIXELS = 300  # the largest input, unless users raise it
_CGROUP = Path("/sys/fs/cgroup")
_MOST_THREADS = 1024


def thread_count(asked: int | None) -> int:
    if asked is not None and not 1 <= asked <= _MOST_THREADS:
        raise UsageError(f"the number of threads must be from 1 to {_MOST_THREADS}, not {asked}")
    return asked or usable_cores()


def usable_cores(cgroup: Path = _CGROUP) -> int:
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        if limit := _limit(cgroup, files):
            quota, period = limit
            cores = min(cores, math.ceil(quota / period))
    return cores


def usable_memory(cgroup: Path = _CGROUP) -> int:
    import psutil

    limits = _limit(cgroup, ["memory.max"]) + _limit(cgroup, ["memory/memory.limit_in_bytes"])
    return min([psutil.virtual_memory().available, *limits])


def _limit(cgroup: Path, files: list[str]) -> list[int]:
    """The numbers in these files; none if they are absent, or say "max" or -1 for no limit."""
    with contextlib.suppress(OSError, ValueError):
        numbers = [int(word) for file in files for word in (cgroup / file).read_text().split()]
        if min(numbers) > 0:
            return numbers
    return []
