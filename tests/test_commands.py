import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from support import COMMAND, GOLDEN, PHOTO, SAMPLE, difference, error, load, rows, save, upscale

from upscale import Upscaler, __version__
from upscale.engines.torch_engine import gpu_devices


def test_the_main_job(photo):
    line = upscale(photo, "-s", 4, "-m", "scnet-l", "--device", "cpu").stdout
    assert re.fullmatch(
        r"photo.png → photo_x4_scnet-l.png  48×32 → 192×128  scnet-l  cpu  [\d.]+ s\n", line
    )
    assert np.array_equal(
        load("photo_x4_scnet-l.png"), Upscaler("scnet-l", scale=4, device="cpu")(PHOTO)
    )


def test_quiet_prints_nothing(photo):
    done = upscale("--quiet", photo)
    assert (done.stdout, done.stderr, Path("photo_x4_scnet-real.png").exists()) == ("", "", True)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["scroe", "--dataset", "Set5"], "did you mean score?"),
        (["photo.png", "-m", "scnet_l"], "did you mean scnet-l?"),
        (["photo.png", "--sacle", 2], "--scale"),
        (["photo.png", "-s", 0.5], "from 1 to"),
        (["photo.png", "-s", "nan"], "from 1 to"),
        (["photo.png", "-s", 2, "--width", 99], "not both"),
        (["photo.png", "--tile", 0], "at least 1"),
        (["photo.png", "--threads", 0], "from 1 to"),
        (["photo.png", "--device", "tpu"], "no device"),
        (["photo.png", "--device", "cpu", "--precision", "fp16"], "GPUs only"),
        (["info", "--size", "large"], "WxH"),
        (["score"], "--dataset"),
    ],
)
def test_wrong_usage_is_one_line_and_status_2(photo, args, words):
    assert words in error(*args, status=2)


@pytest.mark.skipif(bool(gpu_devices()), reason="needs a machine without a GPU")
def test_an_absent_gpu_is_a_clear_error(photo):
    assert "cuda is not available" in error(photo, "--device", "cuda")


def test_a_folder_named_like_a_command_takes_a_dot():
    save("info/a.png", PHOTO)
    assert rows("info")[0]["params"]
    assert rows("./info", "--dry-run")[0]["output"] == "info_x4/a.png"


def test_version_module_and_completion():
    assert (
        subprocess.check_output([sys.executable, "-m", "upscale", "--version"], text=True)
        == f"upscale {__version__}\n"
    )
    Path("picture.png").touch()
    for line, expected in {
        "upscale sc": ["score"],
        "upscale --dry": ["--dry-run"],
        "upscale a.png -m scf": ["scffn"],
        "upscale a.png --format we": ["webp", "webm"],
        "upscale score -d B": ["B100"],
        "upscale p": [],  # so that the shell offers the file
    }.items():
        asking = {
            "_UPSCALE_COMPLETE": "complete_bash",
            "COMP_WORDS": line,
            "COMP_CWORD": str(line.count(" ")),
        }
        assert upscale(env=os.environ | asking).stdout.split() == expected


def test_a_terminal_gets_a_progress_bar():
    pty = pytest.importorskip("pty")
    save("[red]a.png", SAMPLE)
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [COMMAND, "[red]a.png", "-m", "scnet-t"],
        stdout=theirs,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
    )
    shown = b""
    while b"scnet-t  " not in shown:
        shown += os.read(ours, 4096)
    assert process.wait() == 0
    assert re.search(r"\d+%.*(\d:\d\d:\d\d|-:--:--)", shown.decode(errors="replace"))
    assert "[red]a.png → [red]a_x4_scnet-t.png" in shown.decode(errors="replace")


def test_info_lists_every_model_and_details_one():
    listed = {(row["model"], row["scale"]): row for row in rows("info")}
    assert len(listed) == 19
    row = listed["scnet-t", 4]
    assert (row["params"], round(row["macs"] / 1e9, 1), row["flops"] / row["macs"]) == (
        179_331,
        17.4,
        2,
    )
    (detail,) = rows("info", "-m", "scffn", "-s", 4, "--layers", "--size", "2560×1440")
    assert sum(layer["params"] for layer in detail["layers"]) == 267_339
    assert (
        sum(layer["macs"] for layer in detail["layers"])
        == detail["macs"]
        == 4 * listed["scffn", 4]["macs"]
    )
    text = upscale("info", "-m", GOLDEN / "bilinear-x8.pth", "--layers").stdout
    assert "channels 16, blocks 3, head bilinear" in text
    assert "upconv3.up_layer.4" in text


def test_compare_shows_the_real_result_of_a_detailed_crop():
    picture = np.full((200, 300, 3), 128, np.uint8)
    picture[96:192, 192:288] = SAMPLE[100:196, 100:196]
    save("a.png", picture)
    assert "crop 192,96,96,96" in upscale("compare", "a.png", "-m", "scnet-t").stdout
    sheet = load("a_x4_compare.png")
    for column, model in enumerate(["bicubic", "scnet-t"]):
        panel, label = np.split(sheet[:412, 8 + 392 * column :][:, :384], [28])[::-1]
        assert difference(panel, Upscaler(model)(picture)[384:768, 768:1152]).max() <= 1
        assert label.min() < 50
    assert "--overwrite" in error("compare", "a.png", "--crop", "0,0,8,8")
    assert "never replaced" in error("compare", "a.png", "-o", "a.png", "--overwrite")
    assert "not within" in error("compare", "a.png", "--crop", "290,0,20,20", status=2)


@pytest.mark.parametrize(
    ("model", "scale"), [("scnet-t", 4), ("scffn", 3), (GOLDEN / "bilinear-x4.pth", 4)]
)
def test_onnx_runtime_gives_our_result_at_any_size(model, scale):
    upscale("export", "-m", model, "-s", scale, "--out", "a.onnx")
    session = onnxruntime.InferenceSession("a.onnx")
    for picture in (PHOTO / np.float32(255), PHOTO[:1, :7] / np.float32(255)):
        (result,) = session.run(["output"], {"input": picture.transpose(2, 0, 1)[None]})
        assert (
            difference(
                result[0].transpose(1, 2, 0).clip(0, 1), Upscaler(model, scale)(picture)
            ).max()
            < 1e-5
        )


def test_output_is_utf8_whatever_the_code_page():
    done = upscale(
        save("猫.png", PHOTO), "--dry-run", env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert "猫.png → 猫_x4" in done.stdout
