import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from support import GOLDEN, PHOTO, SAMPLE, difference, load, reduced, reference

from upscale import UpscaleError, Upscaler
from upscale.images import resample
from upscale.pipeline.sizing import Goal, chain_for
from upscale.predictors.models import open_model

X2 = Upscaler("scnet-t", 2, device="cpu", precision="fp32")
FLOATS = PHOTO / np.float32(255)


def disc():
    y, x = np.mgrid[:32, :48]
    return (np.clip(11 - np.hypot(y - 15, x - 24), 0, 1) * 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("dtype", "peak"),
    [("uint8", 255), ("uint16", 65535), (">u2", 65535), ("float32", 1), ("float64", 1)],
)
@pytest.mark.parametrize("channels", [0, slice(1), slice(2), slice(3), [0, 1, 2, 1]])
def test_an_array_keeps_its_kind_and_type(dtype, peak, channels):
    small = (PHOTO / 255 * peak).astype(dtype)[..., channels]
    before = small.copy()
    large = X2(small)
    assert (large.dtype, large.shape) == (small.dtype, (64, 96, *small.shape[2:]))
    assert difference(reduced(large, 2), small).mean() < 0.02 * peak
    assert 0 <= large.min() <= large.max() <= peak
    assert np.array_equal(small, before)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("L", "L"),
        ("LA", "LA"),
        ("RGBA", "RGBA"),
        ("I;16", "I;16"),
        ("P", "RGB"),
        ("1", "L"),
        ("CMYK", "RGB"),
    ],
)
def test_a_pillow_image_gives_a_pillow_image(mode, expected):
    large = X2(Image.fromarray(PHOTO).convert(mode))
    assert (large.mode, large.size) == (expected, (96, 64))


@pytest.mark.parametrize(
    "picture",
    [
        np.zeros((0, 4, 3), "u1"),
        np.zeros((3, 8, 8), "u1"),
        np.zeros((4, 4), int),
        PHOTO.astype("f"),
        np.full((4, 4), np.nan),
    ],
)
def test_what_is_no_picture_is_refused(picture):
    with pytest.raises(UpscaleError):
        X2(picture)


def test_grey_is_the_mean_of_the_colour_result():
    grey = FLOATS[..., 0] / 2 + 0.25
    as_rgb, checkpoint = np.dstack([grey] * 3), X2.model.stored("run")[2].load()
    in_colour = reference(checkpoint.architecture, checkpoint.weights, as_rgb)
    assert difference(X2(grey), in_colour.mean(2)).max() < 1e-5
    assert np.array_equal(X2(as_rgb), np.dstack([X2(grey)] * 3))


def test_sixteen_bits_keep_their_precision():
    deep = np.random.default_rng(0).integers(30000, 30100, (8, 8, 3), np.uint16)
    assert difference(X2(deep), X2(deep / 65535) * 65535).max() < 0.52


@pytest.mark.parametrize("scale", [1.5, 2, 6])
def test_hidden_colour_never_bleeds_and_flat_alpha_stays_exact(scale):
    upscaler, alpha = Upscaler("scnet-t", scale), disc()
    red = np.broadcast_to(np.uint8([200, 30, 30]), PHOTO.shape)
    on_green, on_photo = (
        upscaler(np.dstack([np.where(alpha[..., None] > 0, red, hidden), alpha]))
        for hidden in (np.uint8([0, 255, 0]), PHOTO)
    )
    assert np.array_equal(on_green, on_photo)
    assert np.abs(on_green[on_green[..., 3] > 0][:, :3] - [200, 30, 30]).max() <= 3
    assert (on_green[:, : int(12 * scale), 3] == 0).all()
    assert (
        on_green[int(10 * scale) : int(20 * scale), int(19 * scale) : int(29 * scale), 3] == 255
    ).all()


def test_the_rounding_in_faint_pixels_makes_no_specks():
    navy, alpha = (29, 53, 87), disc()
    logo = Image.new("RGB", alpha.shape[::-1], navy)
    logo.putalpha(Image.fromarray(np.maximum(alpha, 2)))
    large = np.asarray(Upscaler("scnet-t")(logo.convert("RGBa").convert("RGBA")))
    assert np.abs(large[large[..., 3] > 127][:, :3].astype(int) - navy).max() <= 5


def test_alpha_is_as_sharp_as_colour():
    def soft_pixels(plane):
        return np.count_nonzero((plane > 25) & (plane < 230))

    large = Upscaler("scnet-t")(np.dstack([PHOTO, disc()]))[..., 3]
    assert soft_pixels(large) <= 1.02 * soft_pixels(Upscaler("scnet-t")(disc()))
    assert soft_pixels(large) < 0.9 * soft_pixels(Upscaler("bicubic")(disc()))


def test_an_odd_factor_is_the_next_scale_reduced_once(monkeypatch):
    monkeypatch.setattr(resample, "_PIXELS_AT_ONCE", 1)  # many bands
    picture = FLOATS / 2 + 0.25
    planes = [
        Image.fromarray(X2(picture)[..., c].copy()).resize((72, 48), Image.Resampling.LANCZOS)
        for c in range(3)
    ]
    assert difference(Upscaler("scnet-t", 1.5, tile=7)(picture), np.dstack(planes)).max() < 1e-5


@pytest.mark.parametrize(
    ("model", "factor", "scales"),
    [
        ("scnet-t", 1.1, (2,)),
        ("scnet-t", 2.5, (3,)),
        ("scnet-t", 6, (8,)),
        ("scnet-b", 6, (2, 3)),
        ("scffn", 8, (2, 4)),
    ],
)
def test_the_cheapest_chain_is_taken(model, factor, scales):
    assert chain_for(open_model(model), (10, 10), (round(10 * factor),) * 2).scales == scales


def test_a_chain_is_its_scales_in_turn():
    picture = FLOATS[:8, :8] / 2 + 0.25
    assert (
        difference(
            Upscaler("scffn", 6)(picture), Upscaler("scffn", 3)(Upscaler("scffn", 2)(picture))
        ).max()
        < 1e-5
    )


def test_width_height_and_box():
    assert X2(PHOTO, width=100).shape == (67, 100, 3)
    assert X2(PHOTO, height=40).shape == (40, 60, 3)
    assert X2(PHOTO, width=1000, height=64).shape == (64, 96, 3)
    assert np.array_equal(X2(PHOTO, width=20), PHOTO)


def test_nearest_repeats_pixels():
    assert np.array_equal(Upscaler("nearest", 3)(PHOTO), PHOTO.repeat(3, 0).repeat(3, 1))


@pytest.mark.parametrize(
    "model",
    ["scnet-t", "scffn", GOLDEN / "pixelshuffle-x2.pth"],
    ids=["scnet-t", "scffn", "untied"],
)
def test_the_ensemble_is_the_mean_of_eight_flips_and_turns(model):
    picture, plain = FLOATS[:14, :20] / 2 + 0.25, Upscaler(model, 2)
    views = [(flip, turns) for flip in (1, -1) for turns in range(4)]
    expected = np.mean(
        [np.rot90(plain(np.rot90(picture[::f], k)), -k)[::f] for f, k in views], axis=0
    )
    assert difference(Upscaler(model, 2, ensemble=True, tile=9)(picture), expected).max() < 1e-5


@pytest.mark.parametrize(("model", "scale"), [("scnet-t", 2), ("scnet-t", 1.5), ("bicubic", 2)])
def test_wrap_equals_the_middle_of_a_tiled_texture(model, scale):
    height, width = int(32 * scale), int(48 * scale)
    middle = Upscaler(model, scale)(np.tile(PHOTO, (3, 3, 1)))[height:-height, width:-width]
    assert difference(Upscaler(model, scale, wrap=True)(PHOTO), middle).max() <= 1


@pytest.mark.parametrize(
    "options",
    [{"model": "scffn", "scale": 5}, {"ensemble": True, "tile": 20}, {"model": "bicubic"}],
)
def test_progress_adds_up_to_one(options):
    shares, upscaler = [], Upscaler(**options)
    list(upscaler._enlarger.bands(np.dstack([PHOTO, disc()]), Goal(upscaler.scale), shares.append))
    assert sum(shares) == pytest.approx(1)


def test_one_instance_serves_many_threads():
    pictures = [SAMPLE[: 10 + 3 * i, : 60 - 4 * i] for i in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(Upscaler("scffn", 2), pictures))
    assert all(map(np.array_equal, results, map(Upscaler("scffn", 2), pictures)))


def test_it_can_be_pickled_after_use(monkeypatch, tmp_path):
    monkeypatch.chdir(GOLDEN)
    upscaler = Upscaler("bilinear-x3.pth", 3, wrap=True)
    expected = upscaler(PHOTO)
    monkeypatch.chdir(tmp_path)
    assert np.array_equal(pickle.loads(pickle.dumps(upscaler))(PHOTO), expected)


@pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork"
)
def test_it_works_after_a_fork():
    expected, context = X2(PHOTO), multiprocessing.get_context("fork")
    results = context.Queue()
    context.Process(target=lambda: results.put(X2(PHOTO)), daemon=True).start()
    assert np.array_equal(results.get(timeout=60), expected)


def test_it_works_in_a_thread_that_outlives_the_main_one(photo):
    program = """
import threading, numpy
from upscale import Upscaler
def work():
    threading.main_thread().join()
    print(Upscaler(device="cpu", threads=2)(numpy.zeros((20, 20))).shape)
    for name in ("late.png", "late.tif"):
        Upscaler("nearest", 32, threads=2).enlarge_file("photo.png", name)
threading.Thread(target=work).start()
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "(80, 80)\n"
    assert load("late.png").shape == load("late.tif").shape == (1024, 1536, 3)
