"""Two one-thread workers against two local threads, and the scheduler's limit.

python benchmarks/cluster.py
"""

import os
import tempfile

from commands import command, picture, saved
from distributed import LocalCluster


def folder(name, count, side):
    os.mkdir(name)
    for index in range(count):
        saved(f"{name}/{index}.png", picture(side, side, index % 256))
    return name


def main():
    options = {"host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        remote = "--cluster", cluster.scheduler_address
        job = folder("photos", 100, 256), "-s", 2, "--device", "cpu", "--overwrite"
        local, shared = (command(*job, *where, turns=2) for where in (("--threads", 2), remote))
        print(f"100 pictures of 256×256: {local:.1f} s here, {shared:.1f} s on two workers", end="")
        print(f", {local / shared:.0%} of the local rate")
        seconds = command(folder("specks", 2000, 2), "-m", "nearest", *remote, turns=1)
        print(f"2,000 files that need next to no work: {2000 / seconds:.0f} files a second")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place:
        os.chdir(place)
        main()
