"""`--resume` skips what matches, redoes our own stale work, and replaces nothing else."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support import GOLDEN, PHOTO, ROOT, error, files_in, rows, save, upscale

QUICK = ("-m", "nearest", "-s", 2)


@pytest.fixture
def folder():
    for name in "abc":
        save(f"dir/{name}.png", PHOTO)
    upscale("dir", *QUICK, "-o", "out")


def statuses(*args, **options):
    return [row["status"] for row in rows(*args, "--resume", **options)]


@pytest.mark.usefixtures("folder")
def test_only_what_is_missing_or_made_from_another_input_is_redone():
    Path("out/b.png").unlink()
    os.utime(save("dir/c.png", PHOTO[::-1]), (1, 1))  # an older file takes its place
    os.utime("dir/a.png", (2e9, 2e9))  # only its date changes
    assert statuses("dir", *QUICK, "-o", "out") == ["skipped", "done", "done"]
    upscale("dir", *QUICK, "-o", "fresh")
    assert files_in("out") == files_in("fresh")


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    "change", [("-m", "bicubic"), ("-s", 3), ("--wrap",), ("--dpi", 300), ("--strip",)], ids=repr
)
def test_other_options_redo_the_work_once(change):
    assert statuses("dir", *QUICK, *change, "-o", "out") == ["done"] * 3
    assert statuses("dir", *QUICK, *change, "-o", "out", "--threads", 1) == ["skipped"] * 3


def test_other_weights_under_the_same_name_redo_the_work(photo):
    for head in ("pixelshuffle", "bilinear"):
        shutil.copy(GOLDEN / f"{head}-x4.pth", "mine.pth")
        assert statuses(photo, "-m", "mine.pth") == ["done"]


@pytest.mark.usefixtures("folder")
def test_a_file_that_we_did_not_make_is_never_replaced():
    save("out/b.png", PHOTO.repeat(2, 0).repeat(2, 1)[::-1])  # of the right size, too
    save("dir/d.png", PHOTO)
    os.utime(save("out/d.png", PHOTO[:9]), (1, 1))
    before = files_in("out")
    results = rows("dir", *QUICK, "-o", "out", "--resume", status=1)
    assert [row["status"] for row in results] == ["skipped", "failed", "skipped", "failed"]
    assert "--overwrite" in results[1]["error"]
    assert files_in("out") == before


def test_a_folder_without_a_record_resumes_and_names_no_model():
    for name in "ab":
        save(f"dir/{name}.png", PHOTO)
    kept = save("out/a.png", PHOTO.repeat(2, 0).repeat(2, 1)).read_bytes()
    for expected in ("done", "skipped"):
        results = rows("dir", *QUICK, "-o", "out", "--resume")
        assert [(row["status"], row["model"]) for row in results] == [
            ("skipped", None),
            (expected, "nearest"),
        ]
    assert Path("out/a.png").read_bytes() == kept


@pytest.mark.parametrize("extension", ["jpg", "bmp"])
def test_a_cut_output_without_a_record_does_not_pass_as_done(extension):
    save(f"dir/a.{extension}", PHOTO)
    path = save(f"out/a.{extension}", PHOTO.repeat(2, 0).repeat(2, 1))
    path.write_bytes(path.read_bytes()[:-9])
    assert statuses("dir", *QUICK, "-o", "out", status=1) == ["failed"]


def test_a_single_picture_has_a_record_but_nothing_beside_it(photo):
    upscale(photo, *QUICK, "-o", "large.png")
    assert statuses(photo, *QUICK, "-o", "large.png") == ["skipped"]
    assert statuses(photo, "-m", "bicubic", "-s", 2, "-o", "large.png") == ["done"]
    assert sorted(os.listdir()) == ["large.png", "photo.png"]


@pytest.mark.usefixtures("folder")
def test_the_record_moves_with_its_folder_and_survives_a_cut_line():
    os.rename("out", "moved")
    with open("moved/.upscale-record", "a") as record:
        record.write('\n{"version": 1, "na')
    assert statuses("dir", *QUICK, "--wrap", "-o", "moved") == ["done"] * 3
    assert statuses("dir", *QUICK, "--wrap", "-o", "moved") == ["skipped"] * 3
    Path("moved/.upscale-record").write_text(json.dumps({"version": 2}))
    assert "newer upscale" in error("dir", *QUICK, "-o", "moved", "--resume")


def test_a_record_of_format_1_still_resumes():
    shutil.copytree(ROOT / "tests/formats/record-1", "old")
    (row,) = rows("old/in", *QUICK, "-o", "old/out", "--resume")
    assert (row["status"], row["model"]) == ("skipped", "nearest")
