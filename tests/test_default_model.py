"""scnet-real: its detail setting, cleaning at the same size, and what it must leave alone."""

import numpy as np
import pytest
from support import PHOTO, SAMPLE, difference, error, load, rows, save, upscale

from upscale import Upscaler
from upscale.images.recompress import recompressed
from upscale.scoring.matlab import imresize
from upscale.weights.manifest import BUNDLED

each_setting = pytest.mark.parametrize("detail", [0, None, 1])
each_scale = pytest.mark.parametrize("scale", [2, 3, 4])


def test_it_is_the_default_and_runs_on_the_fused_engine():
    (row,) = rows(save("photo.jpg", PHOTO), "--device", "cpu")
    assert (row["output"], row["engine"]) == ("photo_x4_scnet-real.jpg", "fused")
    assert Upscaler().model.name == "scnet-real"


def test_the_ends_of_the_setting_are_the_two_checkpoints(photo):
    for detail, name in ((0, "scnet-real-x2"), (1, "scnet-real-sharp-x2")):
        upscale(photo, "-s", 2, "--detail", detail, "-o", f"{detail}.png")
        assert np.array_equal(
            load(f"{detail}.png"), Upscaler(BUNDLED / f"{name}.safetensors")(PHOTO)
        )


@each_scale
def test_more_detail_is_sharper(scale):
    small = recompressed(SAMPLE[:96, 64:160], "JPEG", 80)
    results = [Upscaler(scale=scale, detail=detail)(small) for detail in (0, 0.5, 1)]
    edges = [np.abs(np.diff(result.astype(int), 2, axis=0)).mean() for result in results]
    assert edges[0] < edges[1] < edges[2]


def test_a_detail_that_cannot_be_had_is_an_error(photo):
    for model in ("scnet-t", "bicubic"):
        assert "no detail setting" in error(photo, "-m", model, "--detail", 0, status=2)
    for detail in (1.1, -1, "nan"):
        assert "from 0 to 1" in error(photo, "--detail", detail, status=2)


def test_alpha_is_the_same_at_any_setting():
    picture = np.dstack([PHOTO, PHOTO[::-1, :, 0]])
    faithful, sharp = (Upscaler(scale=2, detail=detail)(picture) for detail in (0, 1))
    assert np.array_equal(faithful[..., 3], sharp[..., 3])
    assert not np.array_equal(faithful, sharp)


def test_a_scale_of_1_cleans_a_picture_and_leaves_its_alpha():
    spoiled = recompressed(SAMPLE[:128, 64:192], "JPEG", 40)
    save("a.png", np.dstack([spoiled, SAMPLE[:128, :128, 0] | 128]))
    assert "128×128 → 128×128  scnet-real" in upscale("a.png", "-s", 1).stdout
    cleaned = load("a_x1_scnet-real.png")
    before, after = (difference(one[..., :3], SAMPLE[:128, 64:192]) for one in (spoiled, cleaned))
    assert np.square(after).mean() < 0.85 * np.square(before).mean()
    assert np.array_equal(cleaned[..., 3], load("a.png")[..., 3])


@each_scale
def test_it_beats_the_clean_model_on_a_noisy_jpeg(scale):
    truth = SAMPLE[:144, 48:192]
    noisy = imresize(truth, 144 // scale, 144 // scale) + np.random.default_rng(0).normal(
        0, 6, (144 // scale, 144 // scale, 3)
    )
    small = recompressed(noisy.clip(0, 255).astype(np.uint8), "JPEG", 80)
    ours, clean = (difference(Upscaler(m, scale)(small), truth).mean() for m in (None, "scnet-t"))
    assert ours < 0.92 * clean


@each_setting
@each_scale
def test_flat_stays_flat_and_grey_stays_grey(scale, detail):
    upscaler = Upscaler(scale=scale, detail=detail)
    allowed = 5 if detail == 1 else 2  # the model card states the sharp end's shift
    for colour in [(level,) * 3 for level in range(0, 256, 51)] + [(200, 30, 30), (90, 160, 230)]:
        flat = np.full((72, 72, 3), colour, np.uint8)
        assert np.abs(upscaler(flat).astype(int) - colour).max() <= allowed, colour
    grey = np.dstack([SAMPLE[:96, 64:160, 1]] * 3)
    grey[0, 0] = 255, 0, 0  # or the network would not be asked for colour at all
    spread = np.ptp(upscaler(grey), axis=2)[4 * scale :]
    assert spread.mean() < 1.5
    assert np.percentile(spread, 99.9) <= 12
