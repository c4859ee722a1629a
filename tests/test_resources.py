"""Cores and memory. How fast and how small a job really is, the benchmarks show."""

import time
from pathlib import Path

import numpy as np
import pytest
from support import SAMPLE, difference, load, save

from upscale import UpscaleError, Upscaler
from upscale.engines.cpu.pacing import Pacing
from upscale.jobs import footprint
from upscale.predictors import graph
from upscale.system.resources import thread_count, usable_cores, usable_memory


def system(files):
    for name, text in files.items():
        Path("root", name).parent.mkdir(parents=True, exist_ok=True)
        Path("root", name).write_text(text)
    return Path("root")


def test_a_containers_limits_are_respected():
    root = system({"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "max 100000\n"})
    assert usable_cores(root) == usable_cores(root / "none")
    system({"sys/fs/cgroup/cpu.max": "50000 100000\n", "sys/fs/cgroup/memory.max": "1000000\n"})
    assert (usable_cores(root), usable_memory(root)) == (1, 1_000_000)


def test_a_limit_on_any_group_above_ours_counts_less_what_is_in_use():
    job = "sys/fs/cgroup/system.slice/job_7"
    root = system(
        {
            "proc/self/cgroup": "0::/system.slice/job_7/step_0\n",
            f"{job}/step_0/memory.max": "max\n",
            f"{job}/cpu.max": "100000 100000\n",
            f"{job}/memory.max": "9000\n",
            f"{job}/memory.current": "5000\n",
            f"{job}/memory.stat": "anon 3000\ninactive_file 2000\n",
        }
    )
    assert (usable_cores(root), usable_memory(root)) == (1, 6000)


def test_the_older_cgroups_count_too():
    root = system(
        {
            "proc/self/cgroup": "4:memory:/slurm/job_7\n2:cpu,cpuacct:/slurm\n",
            "sys/fs/cgroup/memory/slurm/job_7/memory.limit_in_bytes": "9000\n",
            "sys/fs/cgroup/cpu/slurm/cpu.cfs_quota_us": "100000\n",
            "sys/fs/cgroup/cpu/slurm/cpu.cfs_period_us": "100000\n",
        }
    )
    assert (usable_cores(root), usable_memory(root)) == (1, 9000)


def test_there_are_never_more_threads_than_cores():
    assert thread_count(1024) == thread_count(None) == usable_cores()


def test_threads_that_get_no_cores_are_dropped_for_a_while(monkeypatch):
    clocks = {"monotonic": 100.0, "process_time": 0.0}
    for name in clocks:
        monkeypatch.setattr(time, name, lambda name=name: clocks[name])
    pacing, granted = Pacing(8), []
    for seconds, cores in [(0.1, 7.5), *[(0.1, 3)] * 4, (2, 3), (0.1, 8)]:
        with pacing.watching(threads := pacing.threads()):
            granted.append(threads)
            clocks["monotonic"] += seconds
            clocks["process_time"] += seconds * cores
    assert granted == [8, 8, 3, 8, 3, 3, 8]  # it waits longer once it has starved twice


def test_kept_features_fit_the_memory_that_is_free(monkeypatch):
    source, sizes, features = save("a.png", np.tile(SAMPLE, (3, 1, 1))), [], graph._features

    def watched(part, box):
        sizes.append((made := features(part, box)).nbytes)
        return made

    monkeypatch.setattr(graph, "_features", watched)
    upscaler = Upscaler("scffn", 2, precision="fp32")
    upscaler.enlarge_file(source, "roomy.tif")
    assert max(sizes) > 30_000_000
    sizes.clear()
    monkeypatch.setattr(footprint, "usable_memory", lambda: 40_000_000)
    upscaler.enlarge_file(source, "tight.tif")
    assert max(sizes) < 12_000_000

    assert difference(load("tight.tif"), load("roomy.tif")).max() <= 1
    monkeypatch.setattr(footprint, "usable_memory", lambda: 10_000_000)
    with pytest.raises(UpscaleError, match="GB of memory"):
        upscaler.enlarge_file(source, "none.tif")
