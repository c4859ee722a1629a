import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from support import (
    GOLDEN,
    PHOTO,
    ROOT,
    SAMPLE,
    SHARED,
    error,
    needs_shared,
    random_weights,
    reduced,
    rows,
)

from upscale import UpscaleError, Upscaler
from upscale.networks import PRESETS
from upscale.networks.families.scnet import SCNet
from upscale.scoring.matlab import imresize
from upscale.scoring.metrics import luma, psnr
from upscale.weights.checkpoint import Checkpoint, read_checkpoint, torch_tensors, write_checkpoint
from upscale.weights.manifest import BUNDLED, own_manifest
from upscale.weights.models import locate

ENTRIES = own_manifest().checkpoints
FILES = [file for entry in ENTRIES for file in entry.files]
OTHER_SIZES = {"scnet-photo": PRESETS["scnet-t"], "scnet-real": SCNet(4, 128, 32, "direct")}
every_checkpoint = pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.file)


def golden_tensors():
    return torch.load(GOLDEN / "pixelshuffle-x2.pth", weights_only=True)["params"]


def test_the_manifest_lists_exactly_the_bundled_family():
    models = (*PRESETS, *OTHER_SIZES)
    expected = {(model, scale) for model in models for scale in (2, 3, 4)} | {("scnet-t", 8)}
    assert {(entry.model, entry.scale) for entry in ENTRIES} == expected
    assert {entry.file for entry in FILES} == {path.name for path in BUNDLED.iterdir()}


@pytest.mark.parametrize("entry", FILES, ids=lambda entry: entry.file)
def test_each_file_is_what_the_manifest_says(entry):
    path = locate(entry)
    assert path.stat().st_size == entry.size
    expected = replace((PRESETS | OTHER_SIZES)[entry.model], scale=entry.scale)
    assert read_checkpoint(path).architecture == entry.architecture == expected
    assert {tensor.dtype for tensor in safetensors.numpy.load_file(path).values()} == {
        np.dtype("float16")
    }


@every_checkpoint
def test_each_checkpoint_beats_bicubic(entry):
    truth, scale = SAMPLE[16:160, 48:192], entry.scale
    small = imresize(truth, 144 // scale, 144 // scale)
    ours, plain = (
        psnr(luma(Upscaler(m, scale)(small), scale), luma(truth, scale))
        for m in (entry.model, "bicubic")
    )
    assert ours > plain + 0.5


@every_checkpoint
def test_a_flat_picture_stays_flat_to_its_borders(entry):
    upscaler = Upscaler(entry.model, entry.scale)
    for level in range(0, 256, 17):
        assert (
            np.abs(upscaler(np.full((20, 20, 3), level, np.uint8)).astype(int) - level).max() <= 2
        ), level


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.file)
def test_no_pattern_is_too_harsh(entry):
    """SCFFN multiplies features, so weights that never saw such contrast overflow on it."""
    rows, columns = np.indices((24, 24))
    dither = np.random.default_rng(0).random((24, 24)) < 0.5
    for pattern in (dither, (rows + columns) % 2, columns % 2, (rows // 2 + columns // 2) % 2):
        large = Upscaler(entry.model, entry.scale)(pattern.astype(np.float32))
        assert np.corrcoef(reduced(large, entry.scale).ravel(), pattern.ravel())[0, 1] > 0.8


@needs_shared("benchmarks")
def test_score_reproduces_the_manifest():
    models = [word for model in own_manifest().models for word in ("-m", model)]
    scored = rows("score", "-d", SHARED / "benchmarks/Set5", "-s", 4, *models)
    measured = {row["model"]: row["psnr"] for row in scored}
    for entry in ENTRIES:
        if entry.scale == 4:
            assert measured[entry.model] == pytest.approx(entry.scores["Set5"]["psnr"], abs=0.002)
    assert min(measured["scnet-t"], measured["scnet-l"]) >= 31.0


def test_damaged_or_missing_bundled_weights_are_an_error():
    with pytest.raises(UpscaleError, match="wrong checksum"):
        locate(replace(ENTRIES[0], sha256="0" * 64))
    with pytest.raises(UpscaleError, match="missing"):
        locate(replace(ENTRIES[0], file="gone.safetensors"))


def test_a_checkpoint_records_its_variant(photo):
    architecture = SCNet(3, 32, 2, "nearest", "shift16")
    write_checkpoint(
        Path("mine.safetensors"), Checkpoint(architecture, random_weights(architecture))
    )
    assert read_checkpoint(Path("mine.safetensors")).architecture == architecture
    assert rows(photo, "-m", "mine.safetensors")[0]["output"] == "photo_x3_mine.png"


def test_format_1_still_opens():
    checkpoint = read_checkpoint(ROOT / "tests/formats/weights-1.safetensors")
    assert checkpoint.architecture == SCNet(2, 8, 1)
    stored = safetensors.numpy.load_file(ROOT / "tests/formats/weights-1.safetensors")
    assert checkpoint.weights.keys() == stored.keys()
    assert all(np.array_equal(checkpoint.weights[name], stored[name]) for name in stored)
    # As the release that wrote it enlarges this picture.
    result = Upscaler(ROOT / "tests/formats/weights-1.safetensors")(PHOTO[:6, :8] / 255)
    assert np.abs(result - np.load(ROOT / "tests/formats/weights-1.npy")).max() < 1e-5


def test_the_averaged_weights_of_a_pth_are_preferred():
    tensors = golden_tensors()
    torch.save(
        {"params": {name: t * 0 for name, t in tensors.items()}, "params_ema": tensors}, "both.pth"
    )
    assert np.array_equal(
        read_checkpoint(Path("both.pth")).weights["conv_hr.weight"], tensors["conv_hr.weight"]
    )


def test_a_pth_from_before_zip_files_gives_the_same_picture():
    torch.save({"params": golden_tensors()}, "old.pth", _use_new_zipfile_serialization=False)
    expected = Upscaler(GOLDEN / "pixelshuffle-x2.pth")(PHOTO)
    assert np.array_equal(Upscaler("old.pth")(PHOTO), expected)


def test_an_old_pth_keeps_its_types_and_views_and_is_refused_if_cut():
    whole = torch.arange(24.0).view(4, 6)
    tensors = torch.nn.BatchNorm2d(3).state_dict(keep_vars=True)
    tensors |= {
        "whole": whole,
        "view": whole[1:, ::2].T,
        "half": whole.half(),
        "mask": whole > 3,
        "none": torch.ones(0),
    }
    torch.save(tensors, "old.pth", _use_new_zipfile_serialization=False)
    torch.testing.assert_close(torch_tensors(Path("old.pth")), tensors, rtol=0, atol=0)
    content = Path("old.pth").read_bytes()
    for length in range(len(content)):
        Path("cut.pth").write_bytes(content[:length])
        with pytest.raises(UpscaleError, match="damaged"):
            torch_tensors(Path("cut.pth"))


def test_a_bilinear_file_of_one_stage_needs_the_scale(photo):
    assert "-s 2 or -s 3" in error(photo, "-m", GOLDEN / "bilinear-x3.pth")


OTHER = "not a picture model"


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: {"params": Trap()}, "not a PyTorch file of plain tensors"),
        (
            lambda: {
                "params_ema": {
                    "conv_first.weight": torch.ones(8, 3, 3, 3),
                    "body.0.rdb1.conv1.weight": torch.ones(1),
                }
            },
            OTHER,
        ),
        (lambda: [1, 2], OTHER),
        (
            lambda: {name: t for name, t in golden_tensors().items() if name != "conv_hr.bias"},
            "lacks conv_hr.bias",
        ),
        (lambda: golden_tensors() | {"conv_hr.bias": torch.full((16,), torch.nan)}, "not finite"),
        (lambda: golden_tensors() | {"conv_hr.weight": torch.ones(16, 16, 3, 3)}, "has the shape"),
        (lambda: golden_tensors() | {"body.0.attention.weight": torch.ones(1)}, "does not run"),
    ],
)
@pytest.mark.parametrize("zipped", [True, False])
def test_a_foreign_pth_is_refused(content, message, zipped):
    torch.save(content(), "other.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(UpscaleError, match=message):
        Upscaler("other.pth")
    assert not Path("sprung").exists()


def test_a_bad_checkpoint_is_one_line_and_no_picture(photo):
    Path("cut.safetensors").write_bytes(locate(ENTRIES[0]).read_bytes()[:50_000])
    safetensors.numpy.save_file(
        {"x": np.zeros(1)}, "new.safetensors", {"upscale": json.dumps({"version": 2})}
    )
    assert "damaged" in error(photo, "-m", "cut.safetensors")
    assert "newer upscale" in error(photo, "-m", "new.safetensors")
    assert "no such checkpoint" in error(photo, "-m", "absent.pth")
    assert not list(Path().glob("photo_*"))
