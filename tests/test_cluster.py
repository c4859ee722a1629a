"""A real Dask scheduler and its workers, on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import distributed
import numpy as np
import pytest
from support import COMMAND, PHOTO, SAMPLE, error, files_in, rows, save, upscale

QUICK = ("-m", "scnet-t", "-s", 2)


class Cluster:
    def __init__(self):
        self.address, self.processes = f"tcp://127.0.0.1:{free_port()}", []
        Path("elsewhere").mkdir()
        self._start("scheduler", "--host", self.address, "--dashboard-address", "127.0.0.1:0")
        self.client = distributed.Client(self.address, timeout=60, set_as_default=False)

    def add_workers(self, count):
        options = "--no-nanny", "--nthreads", "1", "--host", "127.0.0.1"
        options += "--dashboard-address", "127.0.0.1:0"
        workers = [self._start("worker", self.address, *options) for _ in range(count)]
        self.client.wait_for_workers(count, timeout=60)
        return workers

    def _start(self, *args):
        command = [sys.executable, "-m", "dask", *args, "--no-dashboard"]
        self.processes.append(subprocess.Popen(command, cwd="elsewhere", stderr=subprocess.DEVNULL))
        return self.processes[-1]

    def stop(self):
        self.client.close()
        for process in self.processes:
            process.kill()
            process.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def cluster():
    started = Cluster()
    yield started
    started.stop()


def test_a_cluster_gives_the_same_files_rows_and_record(cluster, photo):
    cluster.add_workers(2)
    for index in range(6):
        save(f"dir/{index}.{'png' if index % 2 else 'jpg'}", SAMPLE[index : index + 20, :30])
    Path("dir/bad.png").write_bytes(b"junk")
    job = "dir", photo, *QUICK, "-o"
    here = rows(*job, "here", status=1)
    there = rows(*job, "there", "--cluster", cluster.address, status=1)
    assert files_in("there") == files_in("here")
    for row in (*here, *there):
        row.update(seconds=None, output=row["output"] and Path(row["output"]).name)
    assert there == here
    Path("there/0.jpg").unlink()
    resumed = rows(*job, "there", "--resume", "--cluster", cluster.address, status=1)
    assert [row["status"] for row in resumed] == ["done", *["skipped"] * 5, "failed", "skipped"]
    assert resumed[-1]["model"] == "scnet-t"

    def models_loaded():
        from upscale.jobs.cluster_worker import _loaded

        return _loaded.cache_info().misses

    assert max(cluster.client.run(models_loaded).values()) <= 2  # once for each run


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_a_videos_pieces_are_shared_among_the_workers(cluster):
    cluster.add_workers(2)
    clip = "-f lavfi -i testsrc2=s=32x24:r=100:d=5 -f lavfi -i sine=d=5 -pix_fmt yuv420p a.mp4"
    subprocess.run(["ffmpeg", "-v", "error", *clip.split()], check=True)
    upscale("a.mp4", *QUICK, "-o", "here/")
    with distributed.get_task_stream(cluster.client) as tasks:
        (row,) = rows("a.mp4", *QUICK, "-o", "there/", "--cluster", cluster.address)
    makers = [task["worker"] for task in tasks.data if task["key"].startswith("make_pieces")]
    assert (len(makers), len(set(makers)), row["notes"]) == (4, 2, [])
    assert files_in("there") == files_in("here")


def test_a_worker_that_dies_loses_nothing_and_leaves_no_part(cluster):
    doomed, _ = cluster.add_workers(2)
    for index in range(8):
        save(f"dir/{index}.png", SAMPLE[index : index + 200])
    run = subprocess.Popen([COMMAND, "dir", *map(str, QUICK), "-q", "--cluster", cluster.address])
    while len(list(Path("dir_x2").glob(".*.part"))) < 2:  # both are writing
        assert run.poll() is None
        time.sleep(0.001)
    doomed.kill()
    assert run.wait() == 0
    upscale("dir", *QUICK, "-o", "here")
    assert files_in("dir_x2") == files_in("here")


def test_a_retried_job_accepts_its_own_result_and_a_stopped_run_stops(cluster, photo):
    cluster.add_workers(2)
    save("large.png", np.tile(SAMPLE, (2, 2, 1)))
    job = [COMMAND, "large.png", photo, "-m", "scnet-b", "-q", "--cluster", cluster.address]
    run = subprocess.Popen([*job, "-o", "out/"])
    while not any(cluster.client.who_has().values()):  # an unfinished task has an empty entry
        assert run.poll() is None
        time.sleep(0.002)
    # The worker that holds the finished result, which the client has not asked for yet.
    (holder,) = {worker for workers in cluster.client.who_has().values() for worker in workers}
    os.kill(cluster.client.run(os.getpid, workers=[holder])[holder], signal.SIGKILL)
    assert run.wait() == 0
    run = subprocess.Popen([*job[:2], *job[3:], "-o", "stopped/"])
    while not list(Path("stopped").glob(".*.part")):
        time.sleep(0.002)
    run.terminate()
    assert run.wait() == 128 + signal.SIGTERM
    while any(cluster.client.run(lambda dask_worker: dask_worker.state.executing_count).values()):
        time.sleep(0.01)
    assert files_in("stopped") == {}


def test_an_unfit_cluster_is_one_line_before_any_work(cluster):
    save("dir/a.png", PHOTO)
    job = "dir", *QUICK, "--cluster", cluster.address
    assert "has no workers" in error(*job)
    cluster.add_workers(1)
    # To each process, this is its own working folder.
    if os.path.isdir("/proc/self/cwd"):
        assert "does not see" in error("/proc/self/cwd/dir", *job[1:], "-o", "out")
    cluster.client.run(lambda: setattr(__import__("upscale"), "__version__", "0.0.1"))
    assert "has upscale 0.0.1" in error(*job)
    cluster.client.run(lambda: __import__("sys").modules.update(upscale=None))
    assert "has no upscale" in error(*job)
    assert sorted(os.listdir()) == ["dir", "elsewhere"]


def test_a_scheduler_that_does_not_answer_is_one_line(photo):
    assert "no Dask scheduler answers" in error(
        photo, "--cluster", f"tcp://127.0.0.1:{free_port()}"
    )
