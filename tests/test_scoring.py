import csv
import io
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from support import SAMPLE, SHARED, error, load, needs_shared, rows, save, upscale

from upscale import Upscaler
from upscale.scoring.datasets import ARCHIVES
from upscale.scoring.matlab import imresize
from upscale.scoring.metrics import luma, psnr, ssim

TRUTHS = {"face": SAMPLE[20:103, 70:160], "=suit": SAMPLE[130:194, 40:120]}


@pytest.fixture
def mine():
    for name, pixels in TRUTHS.items():
        save(f"mine/{name}.png", pixels)
    return "mine"


def cropped(pixels, scale):
    return pixels[: len(pixels) // scale * scale, : pixels.shape[1] // scale * scale]


def small(pixels, scale):
    return imresize(cropped(pixels, scale), len(pixels) // scale, pixels.shape[1] // scale)


@needs_shared("benchmarks")
@pytest.mark.parametrize("scale", [2, 3, 4])
def test_the_reduction_is_matlabs_bit_for_bit(scale):
    for name in ("baby", "bird", "butterfly", "head", "woman"):
        expected = load(SHARED / f"benchmarks/Set5/LR_bicubic/X{scale}/{name}x{scale}.png")
        assert np.array_equal(
            small(load(SHARED / f"benchmarks/Set5/HR/{name}.png"), scale), expected
        )


@pytest.mark.parametrize("size", [(19, 19), (50, 51), (200, 93)])
def test_metrics_match_scikit_image(size):
    a, b = SAMPLE[: size[0], : size[1]], SAMPLE[1 : size[0] + 1, : size[1]]
    x, y = (rgb2ycbcr(picture)[4:-4, 4:-4, 0] for picture in (a, b))
    expected = structural_similarity(
        x, y, data_range=255, gaussian_weights=True, use_sample_covariance=False
    )
    assert ssim(luma(a, 4), luma(b, 4)) == pytest.approx(expected, abs=1e-9)
    assert psnr(luma(a, 4), luma(b, 4)) == pytest.approx(
        peak_signal_noise_ratio(x, y, data_range=255)
    )


@needs_shared("benchmarks")
def test_bicubic_scores_match_the_known_rows(monkeypatch):
    monkeypatch.setenv("UPSCALE_DATASETS", str(SHARED / "benchmarks"))
    scored = rows(
        "score",
        "-m",
        "bicubic",
        "-d",
        "set5",
        "-d",
        "SET14",
        "-d",
        "BSD100",
        "-s",
        2,
        "-s",
        3,
        "-s",
        4,
    )
    expected = [33.67, 30.40, 28.43, 30.33, 27.63, 26.09, 29.56, 27.21, 25.96]
    assert [row["psnr"] for row in scored] == pytest.approx(expected, abs=0.006)
    assert [(row["dataset"], row["images"]) for row in scored[::3]] == [
        ("Set5", 5),
        ("Set14", 14),
        ("B100", 100),
    ]


def test_the_table_has_bicubic_the_published_figure_and_the_protocol(monkeypatch):
    for index in range(5):
        save(f"sets/set5/HR/{index}.png", TRUTHS["face"])
    monkeypatch.setenv("UPSCALE_DATASETS", "sets")
    table = upscale("score", "--dataset", "Set5", "-m", "scffn").stdout
    assert all(words in table for words in ("bicubic", "32.18 / 0.8950", "Y channel", "fp32"))
    Path("sets/set5/HR/0.png").unlink()
    assert "32.18" not in upscale("score", "--dataset", "Set5", "-m", "scffn").stdout


def test_scores_are_the_mean_over_pictures_of_the_real_results(mine):
    upscaler = Upscaler("scnet-t", 3, precision="fp32", ensemble=True)
    expected = {
        name: psnr(luma(upscaler(small(t, 3)), 3), luma(cropped(t, 3), 3))
        for name, t in TRUTHS.items()
    }
    row, _ = rows("score", "-d", mine, "-m", "scnet-t", "-s", 3, "--ensemble", "--per-image")
    assert {image["image"]: image["psnr"] for image in row["per_image"]} == pytest.approx(expected)
    assert (row["model"], row["psnr"]) == (
        "scnet-t+",
        pytest.approx(np.mean(list(expected.values()))),
    )


def test_csv_keeps_names_as_text(mine):
    table = csv.DictReader(
        io.StringIO(upscale("score", "-d", mine, "-m", "bicubic", "--csv", "--per-image").stdout)
    )
    assert [(row["image"], row["images"]) for row in table] == [
        ("'=suit", "1"),
        ("face", "1"),
        ("", "2"),
    ]


def test_csv_quotes_every_kind_of_line_break():
    for name in ("a\rb", "c\nd"):
        save(f"odd/{name}.png", TRUTHS["face"])
    printed = upscale("score", "-d", "odd", "-m", "bicubic", "--csv", "--per-image", encoding=None)
    table = csv.DictReader(io.StringIO(printed.stdout.decode(), newline=""))
    assert [row["image"] for row in table] == ["a\rb", "c\nd", ""]


def test_a_sets_own_inputs_may_be_in_lr_and_in_any_format(mine):
    shutil.copytree(mine, "paired/HR")
    for (name, pixels), extension in zip(TRUTHS.items(), ("jpg", "webp"), strict=True):
        save(f"paired/LR/X4/{name}.{extension}", small(pixels, 4) // 2)
    assert rows("score", "-d", "paired", "-m", "bicubic")[0]["psnr"] < 15


def test_a_set_without_a_known_revision_comes_from_the_main_branch(mine, hub):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        archive.add("mine/face.png")
    for name in ("Set14", "BSD100", "Urban100"):
        files = {f"data/{name}_HR.tar.gz": data.getvalue()}
        hub.repository(f"datasets/eugenesiow/{name}").commit(files)
    scored = rows("score", "-d", "Set14", "-d", "B100", "-d", "Urban100", "-m", "bicubic")
    assert [row["images"] for row in scored] == [1] * 3


def test_a_sets_own_inputs_are_used(mine):
    shutil.copytree(mine, "paired/HR")
    for name, pixels in TRUTHS.items():
        save(f"paired/LR_bicubic/X4/{name}x4.png", small(pixels, 4) // 2)
    assert rows("score", "-d", "paired", "-m", "bicubic")[0]["psnr"] < 15
    Path("paired/LR_bicubic/X4/facex4.png").unlink()
    assert "no input for face" in error("score", "-d", "paired", "-m", "bicubic")


def test_the_photo_model_wins_on_jpeg_inputs_and_the_clean_one_on_clean(mine):
    models = "-m", "scnet-photo", "-m", "scnet-t", "-s", 2
    photo, clean, bicubic = (
        row["psnr"] for row in rows("score", "-d", mine, *models, "--jpeg", 60)
    )
    assert photo > max(clean, bicubic) + 0.3
    photo, clean, bicubic = (row["psnr"] for row in rows("score", "-d", mine, *models))
    assert clean > photo > bicubic


def test_another_tools_results_are_scored_and_checked(mine):
    for name, pixels in TRUTHS.items():
        save(f"theirs/{name}_x4_net.png", cropped(pixels, 4))
    row, _ = rows("score", "-d", mine, "--results", "theirs")
    assert (row["model"], row["psnr"], row["ssim"]) == ("theirs", None, pytest.approx(1))
    save("theirs/face_x4_net.png", SAMPLE)
    assert "is 256×256, but this scale needs 88×80" in error(
        "score", "-d", mine, "--results", "theirs"
    )
    Path("theirs/face_x4_net.png").unlink()
    assert "no result for face" in error("score", "-d", mine, "--results", "theirs")


def test_one_result_cannot_stand_for_two_pictures():
    for name in ("truth/img.png", "truth/img_2.png", "theirs/img_2.png"):
        save(name, TRUTHS["=suit"])
    assert "both img and img_2" in error("score", "-d", "truth", "--results", "theirs")


def test_a_named_set_is_downloaded_once_and_never_extracted(mine, hub):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        archive.add("mine/face.png", "Set5_HR/face.png")
        archive.add("mine/=suit.png", "../escaped.png")
        archive.add(__file__, "Set5_HR/._face.png")
    remote = ARCHIVES["Set5"]
    hub.repository("datasets/eugenesiow/Set5").commit(
        {"data/Set5_HR.tar.gz": data.getvalue()}, commit=remote.revision
    )
    expected = rows("score", "-d", mine, "-m", "bicubic")[0]["psnr"]
    for _ in range(2):
        assert rows("score", "-d", "Set5", "-m", "bicubic")[0]["psnr"] == pytest.approx(expected)
    assert hub.downloads == ["data/Set5_HR.tar.gz"]
    assert not list(Path("..").rglob("escaped.png"))


def test_a_set_that_cannot_be_had_says_how_to_supply_it():
    assert "UPSCALE_DATASETS/Urban100" in error("score", "-d", "urban100")
    assert "application" in error("score", "-d", "Manga109")
    assert "did you mean Set14?" in error("score", "-d", "Set41", status=2)
