"""For a GPU, on pictures large enough to expose races. `scripts/check_gpu` runs these.

With REHEARSE=1 they run on the CPU instead, at a size that Triton's interpreter can do.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import GOLDEN, SAMPLE, difference, load, rows, save, upscale

from upscale import Upscaler
from upscale.engines.torch_engine import gpu_devices

REHEARSAL = bool(os.environ.get("REHEARSE"))
pytestmark = pytest.mark.skipif(not (gpu_devices() or REHEARSAL), reason="needs a GPU")
DEVICE = "cpu" if REHEARSAL else next(iter(gpu_devices()), "none")
ENGINES = ["torch"] if DEVICE == "mps" else ["triton", "torch"]
MODELS = [GOLDEN / "pixelshuffle-x2.pth"] if REHEARSAL else ["scnet-real", "scnet-l", "scffn"]
LARGE, SMALL = ((40, 12), (6, 9)) if REHEARSAL else ((1300, 1100), (64, 80))


def picture(size, seed=0):
    return np.roll(np.tile(SAMPLE, (6, 5, 1)), 37 * seed, (0, 1))[: size[0], : size[1]].copy()


def exact(model):
    return Upscaler(model, 2, device="cpu", precision="fp32")


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_bands_on_two_streams_give_the_cpus_pixels_every_time(model, engine):
    upscaler = Upscaler(model, 2, device=DEVICE, engine=engine, tile=LARGE[0] // 4)
    results = [upscaler(picture(LARGE)) for _ in range(3)]
    assert upscaler._enlarger.engine == engine
    assert difference(results[0], exact(model)(picture(LARGE))).max() <= 2
    assert all(np.array_equal(results[0], other) for other in results)


@pytest.mark.parametrize("engine", ENGINES)
def test_pictures_from_many_threads_each_get_their_own_result(engine):
    pictures = [picture(SMALL, seed) for seed in range(6 if REHEARSAL else 200)]
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(Upscaler(MODELS[0], 2, device=DEVICE, engine=engine), pictures))
    for result, expected in zip(results, map(exact(MODELS[0]), pictures), strict=True):
        assert difference(result, expected).max() <= 2


@pytest.mark.parametrize("engine", ENGINES)
def test_sixteen_bits_keep_their_precision(engine):
    deep = picture(SMALL).astype(np.uint16) * 257
    result = Upscaler(MODELS[0], 2, device=DEVICE, engine=engine)(deep)
    assert difference(result, exact(MODELS[0])(deep)).max() <= 4


def test_a_folder_runs_on_the_best_engine():
    for seed in range(4 if REHEARSAL else 100):
        save(f"dir/{seed}.png", picture(SMALL, seed))
    asked = ["--engine", "triton"] if REHEARSAL else []
    results = rows("dir", "-m", MODELS[0], "-s", 2, "--device", DEVICE, *asked)
    assert {(row["device"], row["engine"]) for row in results} == {(DEVICE, ENGINES[0])}
    assert difference(load("dir_x2/3.png"), exact(MODELS[0])(picture(SMALL, 3))).max() <= 2


@pytest.mark.parametrize("model", ["scnet-t", "scffn"])
def test_training_goes_as_on_the_cpu(model):
    for seed in range(4):
        save(f"dir/{seed}.png", picture((192, 192), seed))
    job = "train", "dir", "-m", model, "-s", 2, "--steps", 3 if REHEARSAL else 100, "--batch", 4
    records = []
    for name, device in ("a", DEVICE), ("b", "cpu"):
        done = upscale(*job, "--patch", 24, "--device", device, "-o", f"{name}.safetensors")
        assert "in place of" not in done.stderr
        records.append(json.loads(Path(f"{name}.safetensors.log").read_text().splitlines()[-1]))
    assert records[0]["loss"] == pytest.approx(records[1]["loss"], rel=0.05)
    assert records[0]["psnr"] == pytest.approx(records[1]["psnr"], abs=0.15)


@pytest.mark.skipif("cuda:1" not in gpu_devices(), reason="needs two CUDA devices")
def test_the_second_gpu_leaves_the_first_alone():

    program = """
import numpy, torch, upscale
upscale.Upscaler(device="cuda:1")(numpy.zeros((600, 64, 3), "uint8"))
print(torch._C._cuda_hasPrimaryContext(0))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
