"""Full disks, odd disks, inputs that change, and what scripts are told."""

import json
import os
import pickle
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from PIL.ExifTags import IFD, Base
from support import COMMAND, PHOTO, SAMPLE, error, files_in, load, rows, save, upscale

from upscale import UpscaleError, Upscaler
from upscale.images.formats import WRITTEN
from upscale.jobs.plan import Destination, make_plan
from upscale.jobs.request import Request
from upscale.jobs.run import made_safe
from upscale.jobs.work import carry_out
from upscale.pipeline.enlarger import Enlarger, Settings
from upscale.pipeline.sizing import Goal
from upscale.predictors.models import open_model

QUICK = ("-m", "nearest", "-s", 2)


@pytest.fixture
def doubling():
    return Request(Goal(2), Settings(open_model("nearest")))


@pytest.mark.parametrize("kind", WRITTEN, ids=lambda kind: kind.name)
def test_a_write_that_falls_short_never_gets_the_final_name(kind):
    job = save("a.png", SAMPLE[:100, :100]), *QUICK, "-o", f"out/a{kind.extensions[0]}", "-q"
    upscale(*job)
    good = files_in("out")
    (size,) = map(len, good.values())
    for limit in (size - 1, size // 2):

        def limited(limit=limit):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

        done = upscale(*job, "--overwrite", status=1, preexec_fn=limited)
        assert "File too large" in done.stderr
        assert files_in("out") == good


@pytest.mark.parametrize("names", [("A.png", "a.png"), ("é.png", "e\u0301.png")])
def test_two_names_that_a_disk_takes_for_one_refuse_the_run(monkeypatch, doubling, names):
    inputs = [save(f"{folder}/{name}", PHOTO) for folder, name in enumerate(names)]
    plan = make_plan(inputs, Destination(folder=Path("sr")), doubling).results
    if not os.path.exists(inputs[0].with_name(names[1])):  # this disk tells them apart
        assert len(made_safe(plan, doubling, overwrite=True)) == 2
        exists = os.path.lexists

        def as_on_macos(path):
            alike = names if Path(path).name in names else ()
            return exists(path) or any(exists(Path(path).with_name(name)) for name in alike)

        monkeypatch.setattr(os.path, "lexists", as_on_macos)
    with pytest.raises(UpscaleError, match="would both be written"):
        made_safe(plan, doubling, overwrite=True)
    assert sorted(os.listdir()) == ["0", "1"]


@pytest.mark.parametrize("moment", [0, 1], ids=["before", "during"])
def test_an_input_that_changes_in_mid_run_gives_no_output(photo, doubling, moment):
    (planned,) = make_plan([photo], Destination(folder=Path("out")), doubling).results

    def swap(share):
        if (share > 0) == moment:
            save(photo, PHOTO, format="JPEG")

    result = carry_out(planned, doubling, Enlarger(doubling.settings), swap)
    assert (result.status, "changed" in result.error, files_in("out")) == ("failed", True, {})


def test_a_job_and_its_result_can_be_sent_to_another_process(photo):
    request = Request(Goal(2), Settings(open_model("scnet-t"))).in_format("webp")
    (planned,) = make_plan([photo], Destination(), request).results
    planned, request = pickle.loads(pickle.dumps((planned, request)))
    result = carry_out(planned, request, Enlarger(request.settings), lambda share: None)
    assert pickle.loads(pickle.dumps(result)) == result
    assert np.array_equal(load("photo_x2_scnet-t.webp"), Upscaler("scnet-t", 2)(PHOTO))


def test_every_outcome_prints_the_list(photo):
    upscale(photo, *QUICK)
    (row,) = rows(photo, *QUICK, status=1)
    assert (row["status"], "exists" in row["error"]) == ("failed", True)
    Path("empty").mkdir()
    assert rows("empty", status=1) == []
    for wrong in (["-m", "none"], ["--sacle", 2], ["-s", 0]):
        assert rows(photo, *wrong, status=2) == []


@pytest.mark.parametrize("module", ["typer", "numpy._core._multiarray_umath", "PIL.Image"])
def test_ctrl_c_during_start_up_prints_no_traceback(photo, module):
    interrupting = f"""
import os, runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(
    lambda event, args: event == "import" and args[0] == {module!r} and signal.raise_signal(2)
)
sys.argv = ["upscale", "photo.png", "--json"]
runpy.run_path({COMMAND!r}, run_name="__main__")
"""
    done = subprocess.run([sys.executable, "-c", interrupting], capture_output=True, text=True)
    assert (done.returncode, done.stderr, json.loads(done.stdout)) == (128 + signal.SIGINT, "", [])


def test_a_name_that_becomes_too_long_fails_in_the_plan(photo):
    long = save("x" * 250 + ".png", PHOTO)
    results = rows(long, photo, *QUICK, "--dry-run", status=1)
    assert [row["status"] for row in results] == ["failed", "planned"]
    assert "too long" in results[0]["error"]
    assert "too long" in error(photo, *QUICK, "--dry-run", "-o", f"new/{'x' * 300}/")


def portrait(name):
    exif = Image.Exif()
    exif.update({Base.Orientation: 6, Base.Make: "Acme", IFD.Exif: {Base.ExifImageWidth: 48}})
    return save(name, PHOTO, exif=exif)


def test_a_pillow_image_keeps_its_exif_and_is_saved_upright():
    large = Upscaler("nearest", 2)(Image.open(portrait("a.jpg")))
    assert dict(large.getexif()) == {Base.Orientation: 6, Base.Make: "Acme"}
    large.save("plain.jpg")
    assert dict(Image.open("plain.jpg").getexif()) == {Base.Orientation: 6}
    ImageOps.exif_transpose(large, in_place=True)
    large.save("turned.jpg")
    assert ImageOps.exif_transpose(Image.open("turned.jpg")).size == (64, 96)


def test_enlarge_file_does_what_the_command_does():
    upscaler, limit = Upscaler("scnet-t", 2), Image.MAX_IMAGE_PIXELS
    (expected,) = rows(portrait("a.jpg"), "-m", "scnet-t", "-s", 2, "-o", "command.webp")
    row = upscaler.enlarge_file("a.jpg", Path("library.webp"))
    assert Path("library.webp").read_bytes() == Path("command.webp").read_bytes()
    assert (row.keys(), row["status"], row["output_size"]) == (expected.keys(), "done", (64, 96))
    assert upscaler.enlarge_file("a.jpg", width=99)["output"] == "a_w99_scnet-t.jpg"
    assert upscaler.enlarge_file("a.jpg", "library.webp", resume=True)["status"] == "skipped"
    for args, words in [
        (("a.jpg", "library.webp"), "exists"),
        (("a.jpg", "a.jpg"), "never replaced"),
        (("gone.jpg", "b.jpg"), "gone.jpg: No such file"),
    ]:
        with pytest.raises(UpscaleError, match=words):
            upscaler.enlarge_file(*args)
    assert limit == Image.MAX_IMAGE_PIXELS


def test_small_frames_run_side_by_side_in_their_order(monkeypatch):
    first, *others = (Image.fromarray(np.roll(PHOTO, n, 1)) for n in range(8))
    first.save("a.png", save_all=True, append_images=others, duration=50)
    monkeypatch.setattr("upscale.system.resources.usable_cores", lambda: 2)
    both, bands = threading.Barrier(2, timeout=60), Enlarger.bands

    def in_pairs(self, *args):
        both.wait()
        assert self.compute.threads == 1
        return bands(self, *args)

    Upscaler("scnet-t", 2, threads=1).enlarge_file("a.png", "one.png")
    monkeypatch.setattr(Enlarger, "bands", in_pairs)
    Upscaler("scnet-t", 2).enlarge_file("a.png", "two.png")
    assert Path("one.png").read_bytes() == Path("two.png").read_bytes()
