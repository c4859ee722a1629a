"""int16 on the CPU engine: how exact it is, and that nothing overflows unnoticed."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from support import ROOT, SAMPLE, difference, error, random_weights, reference, tied_weights
from test_engines import noise, run

from upscale import Upscaler
from upscale.engines.cpu import fixed_point, jit
from upscale.engines.cpu.engine import CpuEngine
from upscale.engines.cpu.finish import Finish
from upscale.engines.cpu.numbers import FIXED, FP32
from upscale.engines.cpu.panel_kernel import PanelKernel
from upscale.engines.cpu.target import Target, held_to_avx2, host_target
from upscale.engines.cpu.transforms import Fourier, Winograd
from upscale.networks.families.compact import Compact
from upscale.networks.families.scffn import SCFFN
from upscale.networks.families.scnet import SCNet
from upscale.pipeline.tiling import tiled
from upscale.predictors.graph import GraphPredictor
from upscale.predictors.models import open_model
from upscale.weights.manifest import own_manifest

pytestmark = pytest.mark.skipif(not host_target().has_int16, reason="needs AVX2")
each_kind_of_weights = pytest.mark.parametrize("make", [random_weights, tied_weights])
NETWORKS = [
    SCFFN(4),
    Compact(2, 10, 4),
    Compact(5, 7, 3),  # a channel has a lane to itself
    SCNet(2, 16, 2, shift="shift8-dilated"),
    SCNet(4, 24, 2, "bilinear"),  # a shift's groups split lanes
    SCNet(4, 32, 2, "direct"),
    SCNet(3, 32, 2),
]


def harsh_picture():
    """Text, noise and chequerboards, side by side."""
    random, (y, x) = np.random.default_rng(1), np.indices((48, 32))
    text = np.asarray(Image.open(ROOT / "tests/reports/black-on-white.png"))[:48, :64]
    boards = [np.dstack([(y // side + x // side) % 2 * 255] * 3) for side in (1, 2, 5)]
    noises = random.integers(256, size=(48, 32, 3)), 255 * random.integers(2, size=(48, 32, 3))
    return np.hstack([text, 255 - text, *noises, *boards]).astype(np.uint8)


@pytest.mark.parametrize("entry", own_manifest().checkpoints, ids=lambda entry: entry.file)
def test_every_bundled_model_is_within_two_levels_of_fp32(entry):
    checkpoint, picture = open_model(entry.model).stored("run")[entry.scale].load(), harsh_picture()
    engine = CpuEngine(checkpoint.weights, 2, FIXED)
    result = run(checkpoint.architecture, checkpoint.weights, engine, picture, np.uint8)
    gap = difference(result, Upscaler(entry.model, entry.scale, precision="fp32")(picture))
    assert (gap.max() <= 2, gap.mean() < 0.1) == (True, True)
    assert FIXED in {program.numbers for program in engine.programs}
    assert engine.overflows == 0


def test_auto_is_int16():
    auto, fixed, exact = (
        Upscaler(device="cpu", precision=name)(SAMPLE[:40, :40])
        for name in ("auto", "int16", "fp32")
    )
    assert (np.array_equal(auto, fixed), np.array_equal(auto, exact)) == (True, False)


def test_int16_is_refused_where_it_cannot_run(photo):
    assert "fused engine" in error(photo, "--precision", "int16", "--engine", "torch", status=2)


@each_kind_of_weights
@pytest.mark.parametrize("architecture", NETWORKS, ids=repr)
def test_every_network_is_right_at_any_size(architecture, make):
    weights = make(architecture)
    engine = CpuEngine(weights, 2, FIXED)
    predictor = GraphPredictor(architecture.network, weights, engine)

    @given(st.integers(1, 14), st.integers(1, 130))
    @example(1, 1)
    def check(height, width):  # with one engine for every size, so that stale memory would show
        picture = noise(height, width)
        result = np.concatenate(list(tiled(predictor, picture, np.float32)))
        assert difference(result, reference(architecture, weights, picture)).max() < 0.25 / 255

    check()
    assert (engine.overflows, {program.numbers for program in engine.programs}) == (0, {FIXED})


@each_kind_of_weights
@pytest.mark.parametrize("architecture", [SCNet(2, 32, 3), Compact(2, 16, 4)], ids=repr)
def test_tiles_threads_and_the_vectors_width_change_no_bit(architecture, make):
    weights, picture = make(architecture), noise(40, 151)
    narrow = held_to_avx2(host_target())
    whole, *others = (
        run(architecture, weights, CpuEngine(weights, threads, FIXED, target), picture, tile=tile)
        for threads, tile, target in (
            (1, None, host_target()),
            (2, 37, host_target()),
            (5, 75, narrow),
            (2, None, replace(narrow, lanes=4)),
        )
    )
    assert all(np.array_equal(other, whole) for other in others)


@each_kind_of_weights
@pytest.mark.parametrize("architecture", [SCNet(2, 32, 2), SCFFN(2), Compact(2, 16, 4)], ids=repr)
@pytest.mark.parametrize("place", [(0, 0), (20, 33), (39, 69)])
@pytest.mark.parametrize("level", [-300, 300])
def test_one_pixel_that_overflows_sends_its_tile_to_fp32(architecture, make, place, level):
    weights, picture = make(architecture), noise(40, 70)
    picture[place] = level if architecture != SCFFN(2) else level / 20  # it squares its features
    engine, shares = CpuEngine(weights, 2, FIXED), []
    result = run(architecture, weights, engine, picture, advance=shares.append)
    exact = run(architecture, weights, CpuEngine(weights, 2, FP32), picture)
    assert engine.overflows > 0
    assert difference(result, exact).max() < 1e-3 * np.abs(exact).max()
    assert sum(shares) == pytest.approx(1)


def test_no_operands_can_overflow_a_sum():
    random = np.random.default_rng(0)
    matrix = random.normal(size=(50, 576)).astype("f") * random.lognormal(0, 3, (50, 1)).astype("f")
    bias, plus = random.normal(0, 1e4, (2, 50)).astype("f")
    unit = fixed_point._least_sum_unit(matrix, bias, np.abs(plus) / 1e3, 2**14, 2**14)
    weights = Winograd().in_whole_numbers((matrix / unit[:, None]).reshape(50, -1, 3))
    worst = np.abs(weights).sum((1, 2), dtype=np.float64) * 2**14
    worst += (np.abs(bias) + np.abs(plus) / 1e3 * 2**15) / unit
    assert 2**30 < worst.max() < 2**31


@pytest.mark.parametrize("factor", [0, np.inf, 1e-30])
def test_weights_that_do_not_suit_16_bits_still_give_the_right_result(factor):
    architecture, picture = SCNet(2, 16, 2), noise(6, 40)
    weights = random_weights(architecture)
    for kind in ("weight", "bias"):
        weights[f"body.1.conv1.{kind}"] *= factor
    fixed, exact = (
        run(architecture, weights, CpuEngine(weights, 1, numbers), picture)
        for numbers in (FIXED, FP32)
    )
    assert np.allclose(fixed, exact, atol=1e-3, equal_nan=True)


def test_one_huge_channel_does_not_coarsen_the_others():
    architecture, picture = Compact(2, 16, 4), noise(9, 40)
    weights = random_weights(architecture)
    expected = reference(architecture, weights, picture)
    for name in ("body.2.weight", "body.2.bias"):
        weights[name][0] *= 4096
    weights["body.4.weight"][:, 0] /= 4096
    result = run(architecture, weights, CpuEngine(weights, 1, FIXED), picture)
    assert difference(result, expected).max() < 1e-5


@pytest.mark.parametrize(("cpu", "instruction"), [("znver4", "vpdpwssd"), ("haswell", "vpmaddwd")])
def test_products_compile_to_the_integer_instructions(cpu, instruction):
    target = Target(host_target().triple, cpu, "", 16, 32, False, has_int16=True, int16_dot=True)
    target = held_to_avx2(target) if cpu == "haswell" else target
    finish = Finish(False, 0.0, False, False, False, FIXED, from_integers=True, in_integers=True)
    module = jit.optimised_module(PanelKernel(Fourier(), 16, 16, FIXED, finish), target)
    assembly = jit.machine_for(target).emit_assembly(module)
    assert (instruction in assembly, "vpmulld" in assembly) == (True, False)
