import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from support import (
    COMMAND,
    GOLDEN,
    PHOTO,
    SAMPLE,
    difference,
    load,
    random_weights,
    reference,
    tied_weights,
    upscale,
)

from upscale import UpscaleError, Upscaler
from upscale.engines.base import TileTooLargeError
from upscale.engines.cpu import jit
from upscale.engines.cpu.engine import CpuEngine
from upscale.engines.cpu.finish import Finish
from upscale.engines.cpu.numbers import BF16, BY_NAME, FP32
from upscale.engines.cpu.panel_kernel import PanelKernel
from upscale.engines.cpu.product_kernel import ProductKernel
from upscale.engines.cpu.target import Target, host_target
from upscale.engines.cpu.transforms import Fourier
from upscale.engines.lowering import Product, lower
from upscale.engines.torch_engine import TorchEngine, gpu_devices
from upscale.networks import Network
from upscale.networks.families.compact import Compact
from upscale.networks.families.scffn import SCFFN
from upscale.networks.families.scnet import SHIFTS, SCNet
from upscale.networks.operations import Node, conv, enlarge, image
from upscale.networks.symmetry import is_tied
from upscale.pipeline.tiling import tiled
from upscale.predictors.graph import GraphPredictor
from upscale.predictors.models import open_model
from upscale.system.resources import usable_cores
from upscale.weights.checkpoint import read_checkpoint
from upscale.weights.manifest import own_manifest

ENGINES = {
    "cpu": lambda weights: CpuEngine(weights, threads=2),
    "torch": lambda weights: TorchEngine(weights, "cpu", "fp32"),
}
VARIANTS = [
    *(SCFFN(scale) for scale in (2, 3, 4)),
    SCFFN(3, "direct"),
    *(Compact(scale, channels, 4) for scale, channels in ((1, 8), (2, 10), (4, 16), (5, 7))),
    *(SCNet(2, 16, 2, shift=shift) for shift in SHIFTS),
    *(
        SCNet(scale, 24, 3, head)
        for scale, head in ((3, "nearest"), (4, "bilinear"), (8, "pixelshuffle"), (4, "direct"))
    ),
]
RELU_TO_BF16 = Finish(times=False, slope=0.0, prelu=False, plus=True, out=True, out_packed=BF16)
weights_of = cache(random_weights)
each_kind_of_weights = pytest.mark.parametrize("make", [random_weights, tied_weights])


def run(architecture, weights, engine, picture, dtype=np.float32, tile=None, **options):
    predictor = GraphPredictor(architecture.network, weights, engine, tile)
    return np.concatenate(list(tiled(predictor, picture, dtype, **options)))


def noise(height, width):
    return np.random.default_rng(height * width).random((height, width, 3), np.float32)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("head", ["bilinear", "pixelshuffle"])
@pytest.mark.parametrize("scale", [2, 3, 4, 8])
def test_engines_reproduce_the_authors_implementation(engine, head, scale):
    checkpoint = read_checkpoint(GOLDEN / f"{head}-x{scale}.pth", scale)
    weights = checkpoint.weights
    result = run(
        checkpoint.architecture, weights, ENGINES[engine](weights), load(GOLDEN / "input.png")
    )
    assert difference(result, np.load(GOLDEN / f"{head}-x{scale}.npy")).max() < 1e-5


@each_kind_of_weights
@pytest.mark.parametrize("architecture", VARIANTS, ids=repr)
def test_engines_agree_at_any_size(architecture, make):
    weights = make(architecture)
    predictors = [
        GraphPredictor(architecture.network, weights, engine(weights))
        for engine in ENGINES.values()
    ]

    @given(st.integers(1, 14), st.integers(1, 70))
    @example(1, 1)
    def check(height, width):
        picture = noise(height, width)
        expected = reference(architecture, weights, picture)
        for predictor in predictors:  # one engine for every size, so that stale memory would show
            result = np.concatenate(list(tiled(predictor, picture, np.float32)))
            assert difference(result, expected).max() < 1e-5

    check()


def test_the_bundled_weights_take_the_tied_kernel():
    for entry in own_manifest().checkpoints:
        network, weights = (
            entry.architecture.network,
            open_model(entry.model).stored("run")[entry.scale].load().weights,
        )
        assert is_tied(network, weights), entry.file
        products = [step for step in lower(network, weights) if isinstance(step, Product)]
        assert sum(bool(step.orbits) for step in products) > 30, entry.file


def plain_network(layers):
    picture = image()
    network = Network(layers(picture))
    random = np.random.default_rng(0).normal
    return network, {n: random(0, 0.1, shape).astype("f") for n, shape in network.shapes.items()}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "layers",
    [
        lambda x: conv("b", (y := conv("a", x, 8)) * y, 3),
        lambda x: (y := conv("a", x, 3, size=5)) + y,
        lambda x: enlarge(conv("a", x, 12), "pixelshuffle", 2),
        lambda x: (
            enlarge(conv("a", x, 12), "pixelshuffle", 2)
            * enlarge(conv("b", x, 12), "pixelshuffle", 2)
        ),
    ],
    ids=["square", "5×5 twice", "shuffle last", "product of shuffles"],
)
def test_a_graph_of_another_shape_runs(engine, layers):
    (network, weights), picture = plain_network(layers), noise(6, 40)
    architecture = SimpleNamespace(network=network)
    result = run(architecture, weights, ENGINES[engine](weights), picture)
    assert difference(result, reference(architecture, weights, picture)).max() < 1e-5


@pytest.mark.parametrize(
    "layers",
    [
        lambda x: conv("a", x, 3, size=7),
        lambda x: enlarge(conv("a", x, 12) + conv("b", x, 12), "pixelshuffle", 2),
        lambda x: Node((conv("a", x, 3),), 3, 1),
    ],
    ids=["7×7", "shuffled sum", "unknown"],
)
def test_a_graph_that_the_fused_engine_cannot_run_is_an_error(layers):
    network, weights = plain_network(layers)
    with pytest.raises(UpscaleError, match="fused engine cannot run"):
        run(SimpleNamespace(network=network), weights, ENGINES["cpu"](weights), noise(6, 40))


def test_one_untied_number_is_not_lost():
    architecture, picture = SCNet(2, 16, 2), noise(5, 20)
    weights = tied_weights(architecture)
    weights["body.1.conv2.weight"][9, 14] += 0.5
    result = run(architecture, weights, ENGINES["cpu"](weights), picture)
    assert difference(result, reference(architecture, weights, picture)).max() < 1e-5


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "architecture", [SCFFN(4), SCNet(4, 16, 3, "bilinear", "shift16")], ids=repr
)
@pytest.mark.parametrize(
    "spare_memory", [0, 1_000_000, 10**9], ids=["recomputed", "first kept", "kept"]
)
def test_tiles_give_the_same_pixels_as_one_piece(engine, architecture, spare_memory):
    weights = weights_of(architecture)
    picture = (
        noise(27, 91) * np.linspace(0, 1, 91, dtype=np.float32)[:, None]
    )  # tiles' means differ
    result = run(
        architecture,
        weights,
        ENGINES[engine](weights),
        picture,
        tile=17,
        spare_memory=spare_memory,
    )
    assert difference(result, reference(architecture, weights, picture)).max() < 1e-5


@pytest.mark.parametrize("model", ["scnet-b", "scffn"])
@pytest.mark.parametrize("precision", ["fp32", "bf16", *["int16"] * host_target().has_int16])
def test_threads_change_nothing_and_tiles_at_most_one_level(model, precision):
    picture = SAMPLE[:150, :40]
    one = Upscaler(model, 2, device="cpu", precision=precision, threads=1)(picture)
    checkpoint = open_model(model).stored("run")[2].load()
    for threads in (2, 7):  # on the engine itself, since `Upscaler` stops at the machine's cores
        engine = CpuEngine(checkpoint.weights, threads, BY_NAME[precision])
        result = run(checkpoint.architecture, checkpoint.weights, engine, picture, np.uint8)
        assert np.array_equal(result, one)
    assert (
        difference(
            Upscaler(model, 2, device="cpu", precision=precision, tile=38)(picture), one
        ).max()
        <= 1
    )


@each_kind_of_weights
@pytest.mark.parametrize("numbers", [FP32, BF16], ids=["fp32", "bf16"])
@pytest.mark.parametrize(
    ("lanes", "registers"), [(4, 32), (8, 16), (16, 32)], ids=["NEON", "AVX2", "AVX-512"]
)
@pytest.mark.parametrize(
    "architecture", [SCFFN(2), SCNet(3, 24, 2, "bilinear"), Compact(2, 16, 4)], ids=repr
)
def test_every_processors_register_tile_is_right(architecture, lanes, registers, numbers, make):
    target = replace(host_target(), lanes=lanes, registers=registers, bf16_dot=False)
    weights, picture = make(architecture), noise(9, 101)
    result = run(architecture, weights, CpuEngine(weights, 2, numbers, target), picture, tile=60)
    worst = difference(result, reference(architecture, weights, picture)).max()
    assert 1e-5 < worst < 1 / 255 if numbers == BF16 else worst < 1e-5


@pytest.mark.skipif(not host_target().triple.startswith("x86"), reason="needs LLVM's x86 back end")
@pytest.mark.parametrize(
    "kernel",
    [
        ProductKernel(8, BF16, RELU_TO_BF16),
        PanelKernel(Fourier(), 16, 16, BF16, RELU_TO_BF16),
    ],
    ids=["plain", "tied"],
)
def test_bf16_compiles_to_the_dot_product_instruction(kernel):
    target = Target(host_target().triple, "znver4", "", 16, 32, bf16_dot=True)
    assembly = jit.machine_for(target).emit_assembly(jit.optimised_module(kernel, target))
    assert "vdpbf16ps" in assembly
    assert "vfmadd" not in assembly


@pytest.mark.skipif(not host_target().bf16_dot, reason="needs a CPU with AVX-512 BF16")
@each_kind_of_weights
def test_the_bf16_instruction_matches_its_emulation(make):
    architecture, picture = SCNet(4, 24, 3), noise(9, 101)
    weights = make(architecture)
    targets = host_target(), replace(host_target(), bf16_dot=False)
    results = [
        run(architecture, weights, CpuEngine(weights, 2, BF16, target), picture)
        for target in targets
    ]
    assert difference(*results).max() < 1 / 255


@pytest.mark.parametrize("narrow", ["auto", "bf16"])
def test_16_bits_show_no_banding_on_a_gradient(narrow):
    ramp = np.tile(np.arange(256, dtype=np.uint8), (12, 1))
    exact, fast = (
        Upscaler(device="cpu", precision=precision)(ramp) for precision in ("fp32", narrow)
    )
    assert difference(fast, exact).max() <= 1
    assert len(np.unique(fast[24])) >= 254
    assert np.abs(np.diff(fast[24].astype(int))).max() <= 2


def test_deep_pictures_stay_in_fp32():
    deep = PHOTO.astype(np.uint16) * 257
    assert np.array_equal(Upscaler()(deep), Upscaler(precision="fp32")(deep))


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("gpu", marks=pytest.mark.skipif(not gpu_devices(), reason="needs a GPU"))],
)
@pytest.mark.parametrize("model", ["scnet-t", "scffn"])
@pytest.mark.parametrize(("precision", "levels"), [("fp32", 1), ("fp16", 1), ("bf16", 6)])
def test_the_torch_engine_matches_the_cpu_engine(device, model, precision, levels):
    checkpoint = open_model(model).stored("run")[2].load()
    engine = TorchEngine(
        checkpoint.weights, gpu_devices()[0] if device == "gpu" else "cpu", precision
    )
    for picture, tile in ((PHOTO[:12, :6], 6), (PHOTO[:12, :16, :1], None)):  # two bands, and one
        result = run(
            checkpoint.architecture, checkpoint.weights, engine, picture, np.uint8, tile=tile
        )
        assert (
            difference(result, Upscaler(model, 2, device="cpu", precision="fp32")(picture)).max()
            <= levels
        )


def test_a_picture_that_fits_a_device_whole_still_has_bands_to_overlap():
    architecture, picture = SCNet(2, 16, 2), noise(120, 9)
    weights = weights_of(architecture)
    predictor = GraphPredictor(architecture.network, weights, ENGINES["torch"](weights))
    assert len(bands := list(tiled(predictor, picture, np.float32))) == 3
    assert difference(np.concatenate(bands), reference(architecture, weights, picture)).max() < 1e-5


def test_small_tiles_that_wait_for_a_stream_go_as_one_batch(monkeypatch):
    architecture, pictures = (
        SCNet(2, 16, 2),
        [noise(6, 8) * share for share in np.linspace(0.5, 1, 6, dtype="f")],
    )
    pictures.append(noise(5, 8))
    weights, batches, forward = weights_of(architecture), [], TorchEngine.forward
    engine = ENGINES["torch"](weights)

    def counted(self, network, inputs, *rest):
        batches.append(len(inputs[0]))
        return forward(self, network, inputs, *rest)

    monkeypatch.setattr(TorchEngine, "forward", counted)
    predictor = GraphPredictor(architecture.network, weights, engine)
    streams = [engine._streams.get() for _ in range(engine.bands_ahead)]  # as if both were busy
    with ThreadPoolExecutor(len(pictures)) as pool:
        results = pool.map(lambda picture: next(tiled(predictor, picture, np.float32)), pictures)
        while len(engine._waiting) < len(pictures):
            time.sleep(0.001)
        for stream in streams:
            engine._streams.put(stream)
    assert sorted(batches) == [1, 6]
    for result, picture in zip(results, pictures, strict=True):
        assert difference(result, reference(architecture, weights, picture)).max() < 1e-5


def test_users_are_told_of_a_driver_that_is_too_old(photo):
    with_old_driver = """
import warnings, torch
from upscale.__main__ import main
from upscale.engines import choice
text = "CUDA initialization: The NVIDIA driver on your system is too old. Please update it."
torch.cuda.is_available = lambda: bool(warnings.warn(text))
torch.backends.mps.is_available = lambda: False
choice._gpu_driver_present, choice._GPU_START_MACS_PER_CORE = lambda: True, 0
main()
"""
    for args, status, start in (
        ([], 0, "warning: the GPU is not"),
        (["--device", "cuda"], 1, "error"),
    ):
        command = [sys.executable, "-c", with_old_driver, photo, "-q", "--overwrite", *args]
        done = subprocess.run(command, capture_output=True, text=True)
        (line,) = done.stderr.splitlines()
        assert (done.returncode, line.startswith(start), "too old" in line) == (status, True, True)


def test_a_tile_that_does_not_fit_is_split_until_it_does(monkeypatch):
    architecture, picture = SCNet(2, 16, 2), noise(70, 50)
    weights, upload = weights_of(architecture), TorchEngine._upload
    room = 1000

    def small_device(self, pixels):
        if pixels.shape[0] * pixels.shape[1] > room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return upload(self, pixels)

    monkeypatch.setattr(TorchEngine, "_upload", small_device)
    result = run(architecture, weights, ENGINES["torch"](weights), picture)
    assert difference(result, reference(architecture, weights, picture)).max() < 1e-5
    room = 0
    with pytest.raises(TileTooLargeError):
        run(architecture, weights, ENGINES["torch"](weights), picture)


def test_upscaling_and_info_import_no_torch(photo):
    for args in ([photo, "--device", "cpu"], ["info"]):
        log = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "upscale", *args],
            capture_output=True,
            check=True,
        )
        assert b" numpy\n" in log.stderr
        assert b" torch\n" not in log.stderr


def test_compiled_code_survives_a_race_damage_and_an_unwritable_cache(photo, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    racers = [subprocess.Popen([COMMAND, photo, "-q", "-o", name]) for name in ("a.png", "b.png")]
    assert [racer.wait() for racer in racers] == [0, 0]
    entries = [path for path in Path("cache").rglob("*") if path.is_file()]
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:200])
    upscale(photo, "-o", "c.png")
    monkeypatch.setenv(
        "XDG_CACHE_HOME", str(photo.resolve())
    )  # not even root can make a folder in a file
    upscale(photo, "-o", "d.png")
    assert len({Path(f"{name}.png").read_bytes() for name in "abcd"}) == 1


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_affinity_is_respected():
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(before)])
    try:
        assert usable_cores() == 1
    finally:
        os.sched_setaffinity(0, before)


def test_an_overflow_of_fp16_is_computed_again_in_fp32():
    architecture, picture = SCNet(2, 16, 1), noise(6, 6)
    weights = random_weights(architecture)
    weights["conv_hr.weight"] *= 1e6
    weights["conv_last.weight"] /= 1e6
    result = run(architecture, weights, TorchEngine(weights, "cpu", "fp16"), picture)
    assert difference(result, reference(architecture, weights, picture)).max() < 1e-5
