"""The Triton kernel without a GPU: in Triton's interpreter, and through its compiler."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import GOLDEN, PHOTO, difference, load, random_weights, reference, upscale

from upscale import Upscaler
from upscale.networks.families.compact import Compact
from upscale.networks.families.scffn import SCFFN
from upscale.networks.families.scnet import SCNet
from upscale.pipeline.tiling import tiled
from upscale.predictors.graph import GraphPredictor
from upscale.system.errors import UpscaleWarning
from upscale.training.gradients import torch_pass
from upscale.weights.checkpoint import read_checkpoint

pytest.importorskip("triton", reason="needs Triton, which torch brings on Linux")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def interpreted_without_a_gpu(monkeypatch):
    if DEVICE == "cpu":
        monkeypatch.setenv("TRITON_INTERPRET", "1")


def run(architecture, weights, picture, precision="fp32", tile=None):
    from upscale.engines.triton.engine import TritonEngine

    engine = TritonEngine(weights, DEVICE, precision)
    predictor = GraphPredictor(architecture.network, weights, engine, tile)
    return np.concatenate(list(tiled(predictor, picture, np.float32))), engine.name


@pytest.mark.parametrize("head", ["bilinear", "pixelshuffle"])
@pytest.mark.parametrize("scale", [2, 3, 4, 8])
def test_it_reproduces_the_authors_implementation(head, scale):
    checkpoint = read_checkpoint(GOLDEN / f"{head}-x{scale}.pth", scale)
    result, ran = run(checkpoint.architecture, checkpoint.weights, load(GOLDEN / "input.png"))
    assert ran == "triton"
    assert difference(result, np.load(GOLDEN / f"{head}-x{scale}.npy")).max() < 1e-5


@pytest.mark.parametrize(
    "architecture", [SCFFN(2), Compact(2, 20, 3), SCNet(2, 80, 1, "direct", "shift16")], ids=repr
)
def test_it_serves_every_family_in_fp16(architecture):
    weights, picture = random_weights(architecture), PHOTO[:5, :11] / np.float32(255)
    result, ran = run(architecture, weights, picture, "fp16", tile=8)
    assert ran == "triton"
    assert 1e-5 < difference(result, reference(architecture, weights, picture)).max() < 1 / 255


@pytest.mark.parametrize(
    "architecture",
    [
        SCNet(4, 16, 2),
        SCNet(3, 24, 1),
        SCNet(2, 16, 1, "bilinear"),
        SCNet(2, 144, 1, "direct", "shift16"),
        SCFFN(2),
    ],
    ids=repr,
)
def test_the_training_kernels_give_torchs_gradients(architecture):
    from upscale.training.cuda.fused_pass import FusedPass

    network, scale = architecture.network, architecture.scale
    weights = {name: torch.tensor(tensor) for name, tensor in random_weights(architecture).items()}
    small = torch.tensor(PHOTO[:14, :9] / np.float32(255)).view(2, 7, 9, 3)
    truth = torch.rand(2, 7 * scale, 9 * scale, 3, generator=torch.Generator().manual_seed(0))
    mean_square = torch.nn.functional.mse_loss
    right_loss, expected = torch_pass(network, weights, small, truth, mean_square)
    loss, found = FusedPass(network)(
        {name: tensor.to(DEVICE) for name, tensor in weights.items()},
        small.to(DEVICE),
        truth.to(DEVICE),
        mean_square,
    )
    assert loss.item() == pytest.approx(right_loss.item(), rel=1e-3)
    for name, right in expected.items():
        assert (found[name].cpu() - right).norm() < 0.05 * right.norm(), name


@pytest.mark.parametrize("fault", ["wrong", "crash"])
def test_torch_runs_where_the_check_fails(monkeypatch, fault):
    from upscale.engines.triton.program import Program

    right = Program.__call__
    factor = 1.05 if fault == "wrong" else None
    monkeypatch.setattr(Program, "__call__", lambda *args: right(*args) * factor)
    architecture, picture = SCNet(2, 16, 1), PHOTO[:5, :7] / np.float32(255)
    weights = random_weights(architecture)
    with pytest.warns(UpscaleWarning, match="torch runs in place"):
        result, ran = run(architecture, weights, picture)
    assert ran == "torch"
    assert difference(result, reference(architecture, weights, picture)).max() < 1e-5


def test_the_result_line_names_the_engine(photo):
    model = GOLDEN / "pixelshuffle-x2.pth"
    line = upscale(photo, "-m", model, "--engine", "triton", "--device", DEVICE, "-o", "a.png")
    assert f"{DEVICE} (triton)" in line.stdout
    assert difference(load("a.png"), Upscaler(model, precision="fp32")(PHOTO)).max() <= 1


def test_the_training_kernels_compile_and_move_whole_vectors():
    program = """
import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver
from upscale.networks import PRESETS
from upscale.training.cuda import kernels
from upscale.training.cuda.layer import Layer

class Card:
    get_current_device = get_current_stream = lambda *_: 0
    get_current_target = lambda _: GPUTarget("cuda", 90, 32)

def compile_only(kernel, launch):
    def run(*args, warmup, **options):
        code = launch(*args, warmup=True, **options).asm["ptx"]
        print("mma" in code, "ld.global.b16" in code or "st.global.b16" in code)
    kernel.run = run

driver.set_active(Card())
for kernel in kernels.product, kernels.weight_gradient:
    compile_only(kernel, kernel.run)
scnet, scffn = (PRESETS[name].network.convs for name in ("scnet-l", "scffn"))
for layer in Layer(scnet[1], shift=scnet[2].taps), Layer(scffn[3]):
    weight = torch.zeros(next(iter(layer.conv.shapes.values()))).half()
    maps = torch.zeros(8, 44, 44, weight.shape[1]).half()
    layer.forward(maps, weight, None, None)
    layer.backward(maps, weight, maps, layer, None)
    layer.weight_gradients(maps, maps)
"""
    assert compiled(program) == ["True False"] * 6


def compiled(program):
    compiling = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": os.path.abspath("cache")}
    printed = subprocess.check_output([sys.executable, "-c", program], env=compiling, text=True)
    return printed.splitlines()


@pytest.mark.parametrize(("card", "instruction"), [(80, "mma.sync"), (90, "wgmma")])
def test_it_compiles_to_tensor_core_code(card, instruction):
    program = f"""
import triton
from triton.backends.compiler import GPUTarget
from upscale.engines.triton.kernel import product
from upscale.engines.triton.program import BLOCK_PIXELS

for number, block in (("fp16", 64), ("fp16", 16), ("fp32", 32)):
    sizes = {{"chunk_count": 8, "block_pixels": BLOCK_PIXELS, "block_channels": block}}
    types = dict.fromkeys(product.arg_names, "i32") | dict.fromkeys(sizes, "constexpr")
    types |= dict(arena="*" + number, weights="*" + number, chunks="*i32")
    types |= dict(bias="*fp32", slopes="*fp32")
    # As a launch finds them: torch's tensors start on 16 bytes.
    pointers = [(i,) for i, name in enumerate(product.arg_names) if types[name][0] == "*"]
    aligned = dict.fromkeys(pointers, [["tt.divisibility", 16]])
    source = triton.compiler.ASTSource(product, types, sizes, aligned)
    code = triton.compile(source, GPUTarget("cuda", {card}, 32)).asm
    print(len(code["cubin"]) > 0, "sm_{card}" in code["ptx"], {instruction!r} in code["ptx"])
    assert "ld.global.b16" not in code["ptx"] and "st.global.b16" not in code["ptx"]
"""
    # fp32 must stay off the tensor cores, which would round it to TF32.
    assert compiled(program) == ["True True True"] * 2 + ["True True False"]
