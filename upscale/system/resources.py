"""The cores and memory that this process may use, under a container, systemd or Slurm too."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

from upscale.system.errors import UsageError

DEFAULT_MEGAPIXELS = 300  # the largest input, unless users raise it
_MOST_THREADS = 1024
_ROOT = Path("/")
# By cgroup version, 2 and then 1.
_CPU_QUOTAS = (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
_MEMORY = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def thread_count(asked: int | None) -> int:
    """Never more than there are cores: the extra ones would only wait for each other."""
    if asked is not None and not 1 <= asked <= _MOST_THREADS:
        raise UsageError(f"the number of threads must be from 1 to {_MOST_THREADS}, not {asked}")
    return min(asked or _MOST_THREADS, usable_cores())


def usable_cores(root: Path = _ROOT) -> int:
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for group in _groups(root, "cpu"):
        for files in _CPU_QUOTAS:
            if limit := _numbers(group, files):
                quota, period = limit
                cores = min(cores, math.ceil(quota / period))
    return cores


def usable_memory(root: Path = _ROOT) -> int:
    """What is free now, in the machine and under each limit."""
    import psutil

    free = psutil.virtual_memory().available
    for group in _groups(root, "memory"):
        for limit_file, usage_file, reclaimable in _MEMORY:
            for limit in _numbers(group, [limit_file]):
                used = sum(_numbers(group, [usage_file])) - _statistic(group, reclaimable)
                free = min(free, max(limit - used, 0))
    return free


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and all above it, since a limit on any of them holds."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            yield from (mount / group for group in (own, *own.parents))


def _numbers(group: Path, files: list[str]) -> list[int]:
    """None if the files are absent, or say "max" or -1 for no limit."""
    words = [word for file in files for word in _text(group / file).split()]
    return list(map(int, words)) if all(word.isdigit() for word in words) else []


def _statistic(group: Path, name: str) -> int:
    lines = (line.split() for line in _text(group / "memory.stat").splitlines())
    return next((int(value) for key, value in lines if key == name), 0)


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
