"""Folders, and the promise that nothing is ever lost."""

import errno
import os
import signal
import stat
import subprocess
import time
from pathlib import Path

import pytest
from PIL import Image
from support import COMMAND, PHOTO, SAMPLE, error, files_in, rows, save, upscale

from upscale import UpscaleError, Upscaler
from upscale.system.files import atomic_file, remove_abandoned

QUICK = ("-m", "nearest", "-s", 2)


@pytest.fixture
def tree():
    for name in ("a.png", "b.JPG", "sub/c.png", ".hidden.png", ".cache/d.png"):
        save(f"dir/{name}", PHOTO)
    Path("dir/notes.txt").write_text("not a picture")


@pytest.mark.usefixtures("tree")
def test_a_folder_goes_to_a_sibling_or_to_out_and_keeps_its_names():
    done = upscale("dir/")
    assert files_in("dir_x4").keys() == {"a.png", "b.JPG"}
    assert "2 files to write, 49,152 output pixels" in done.stderr
    assert "2 hidden, 1 without a picture's extension, 1 subfolder (use -r)" in done.stderr
    upscale("batch", "dir", "--out", "sr/")
    assert files_in("sr") == files_in("dir_x4")


@pytest.mark.usefixtures("tree")
def test_recursion_mirrors_the_tree_and_passes_over_its_own_output(photo):
    os.symlink("..", "dir/sub/loop")
    upscale("dir", photo, "-r", *QUICK, "--out", "dir/large")
    assert (
        "1 output folder" in upscale("dir", "-r", *QUICK, "--out", "dir/large", "--resume").stderr
    )
    assert files_in("dir/large").keys() == {"a.png", "b.JPG", "sub/c.png", "photo.png"}


@pytest.mark.usefixtures("tree")
def test_the_working_folder_has_a_sibling_too():
    upscale(".", *QUICK, cwd="dir")
    assert files_in("dir_x2").keys() == {"a.png", "b.JPG"}


@pytest.mark.usefixtures("tree")
def test_a_dry_run_writes_nothing():
    assert "dir_x4/a.png" in upscale("dir", "--dry-run").stdout
    assert not Path("dir_x4").exists()


def test_finding_no_picture_is_an_error():
    save("dir/sub/a.png", PHOTO)
    assert "no pictures in dir (passed over: 1 subfolder (use -r))" in error("dir")


def test_two_inputs_with_one_output_refuse_the_run():
    save("one/a.png", PHOTO), save("two/a.png", PHOTO)
    assert "would both be written to" in error("one", "two", "--out", "sr")
    assert not Path("sr").exists()


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_an_input_is_never_an_output(link):
    source = save("dir/a.png", PHOTO)
    before = source.read_bytes()
    if link:
        Path("out").mkdir()
        link(source.resolve(), "out/a.png")
    assert "never replaced" in error("dir", "--out", "out" if link else "dir", "--overwrite")
    assert source.read_bytes() == before


def test_an_unwritable_folder_refuses_the_run(photo):
    Path("file").touch()
    assert "cannot write to" in error(photo, "--out", "file/sub/")


def test_a_clash_from_a_change_of_format_keeps_the_old_extension():
    save("dir/a.gif", PHOTO), save("dir/a.PNG", PHOTO), save("dir/b.gif", PHOTO)
    upscale("dir", *QUICK)
    assert files_in("dir_x2").keys() == {"a.gif.png", "a.PNG", "b.png"}


@pytest.mark.usefixtures("tree")
def test_an_existing_output_stops_the_run_before_it_starts():
    Path("dir_x2").mkdir()
    Path("dir_x2/b.JPG").write_text("precious")
    message = error("dir", *QUICK)
    assert "--resume" in message
    assert "--overwrite" in message
    assert files_in("dir_x2") == {"b.JPG": b"precious"}
    upscale("dir", *QUICK, "--overwrite")
    assert Image.open("dir_x2/b.JPG").size == (96, 64)


def test_one_bad_file_does_not_stop_the_rest():
    for name in "ac":
        save(f"dir/{name}.png", PHOTO)
    Path("dir/b.png").write_bytes(b"junk")
    assert [row["status"] for row in rows("dir", "gone.png", *QUICK, status=1)] == [
        "done",
        "failed",
        "done",
        "failed",
    ]
    report = upscale("dir", *QUICK, "--overwrite", status=1).stderr
    assert "error: dir/b.png: damaged" in report
    assert "2 done, 1 failed" in report


def test_names_print_as_they_are():
    names = ["my photo.v1.final.png", "[bold]写真 :smile:.png", "фото (1) {x}%s.png"]
    for name in [*names, "line\nbreak\x1b[2J.png"]:
        save(f"dir/{name}", PHOTO)
    printed = upscale("dir", *QUICK).stdout
    assert all(f"dir/{name} → dir_x2/{name}" in printed for name in names)
    assert (len(printed.splitlines()), "\x1b" in printed) == (4, False)
    assert files_in("dir_x2").keys() == files_in("dir").keys()


def test_results_get_ordinary_permissions(photo):
    upscale(photo, *QUICK, "-o", "a.png", umask=0o022)
    assert stat.S_IMODE(Path("a.png").stat().st_mode) == 0o644


def start_and_wait_for_the_middle(*args):
    # A shell's background job ignores Ctrl-C, and the command would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen([COMMAND, *args], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    while not (len(list(Path("out").glob("*.png"))) >= 2 and list(Path("out").glob(".*.part"))):
        assert process.poll() is None
        time.sleep(0.002)
    return process


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 143)]
)
def test_a_stopped_run_resumes_to_the_same_folder(stop, status):
    for index in range(10):
        save(f"dir/{index}.png", SAMPLE[index : index + 96, :128])
    upscale("dir", "-s", 2, "--out", "whole")
    process = start_and_wait_for_the_middle("dir", "-s", "2", "--out", "out")
    process.send_signal(stop)
    assert (b"Traceback" in process.communicate()[1], process.returncode) == (False, status)
    left = {
        name: data
        for name, data in files_in("out").items()
        if stop != signal.SIGKILL or name[0] != "."
    }
    assert left.items() < files_in("whole").items()
    upscale("dir", "-s", 2, "--out", "out", "--resume")
    assert files_in("out") == files_in("whole")


def test_two_runs_at_once_leave_whole_pictures():
    for index in range(6):
        save(f"dir/{index}.png", SAMPLE[index : index + 64, :64])
    upscale("dir", "--out", "whole")
    runs = [subprocess.Popen([COMMAND, "dir", "-q", "--out", "out", "--resume"]) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert files_in("out") == files_in("whole")


def test_a_file_that_appears_meanwhile_is_not_replaced():
    def write_while_another_does():
        with atomic_file(Path("a.png"), replace=False) as file:
            file.write(b"ours")
            remove_abandoned(Path())  # as the other run does; ours is alive
            Path("a.png").write_bytes(b"theirs")

    with pytest.raises(FileExistsError):
        write_while_another_does()
    assert files_in(".") == {"a.png": b"theirs"}


@pytest.mark.usefixtures("tree")
def test_a_full_disk_ends_the_run_and_leaves_nothing_partial(monkeypatch):
    attempts = []

    def full(descriptor):
        attempts.append(descriptor)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UpscaleError, match="the disk is full"):
        Upscaler("nearest", 2).enlarge_file("dir/a.png", "dir_x2/")
    assert (len(attempts), files_in("dir_x2")) == (1, {})


def test_resume_does_not_take_one_pictures_result_for_anothers():
    save("dir/a.gif", PHOTO)
    upscale("dir", *QUICK)
    os.utime(save("dir/a.png", PHOTO[::-1]), (1, 1))
    upscale("dir", *QUICK, "--resume")
    upscale("dir", *QUICK, "--out", "fresh")
    assert files_in("dir_x2") == files_in("fresh")


def test_patterns_work_where_no_shell_expands_them():
    for name in ("a[1].png", "a[2].png", "a1.png"):
        save(name, PHOTO)
    assert [row["input"] for row in rows("a[?].png", "--dry-run")] == ["a[1].png", "a[2].png"]
    assert [row["input"] for row in rows("a[1].png", "--dry-run")] == ["a[1].png"]


def test_an_entry_that_cannot_be_examined_fails_alone():
    save("dir/a.png", PHOTO)
    Path("dir/b.png").symlink_to("x" * 300)
    assert [row["status"] for row in rows("dir", "-m", "nearest", status=1)] == ["done", "failed"]


def test_an_empty_name_is_not_the_working_folder(photo):
    assert "is empty" in error("", status=2)
    assert "is empty" in error(photo, "--out", "", status=2)
