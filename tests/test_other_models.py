"""Other people's models, small ones made here."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from onnx import TensorProto, helper, numpy_helper, save_model
from PIL import Image
from support import (
    PHOTO,
    SAMPLE,
    SHARED,
    difference,
    error,
    load,
    needs_shared,
    rows,
    save,
    upscale,
)
from torch import nn
from torch.nn import functional

from upscale import UpscaleError, Upscaler

FLOATS = PHOTO / np.float32(255)


def through(module, picture):
    with torch.no_grad():
        planes = module(torch.tensor(np.atleast_3d(picture)).permute(2, 0, 1)[None])
    return planes[0].permute(1, 2, 0).clamp(0, 1).numpy()


class PlainCompact(nn.Module):
    """From the network's description, in torch's own layers."""

    def __init__(self, scale, width, layers, colours=3):
        super().__init__()
        torch.manual_seed(0)
        body = []
        for inputs in [colours] + [width] * (layers - 2):
            body += [nn.Conv2d(inputs, width, 3, padding=1), nn.PReLU(width)]
            nn.init.uniform_(body[-1].weight, -0.5, 1.5)
        self.scale = scale
        self.body = nn.Sequential(*body, nn.Conv2d(width, colours * scale**2, 3, padding=1))

    def forward(self, x):
        nearest = functional.interpolate(x, scale_factor=self.scale)
        return functional.pixel_shuffle(self.body(x), self.scale) + nearest


@pytest.mark.parametrize("engine", ["fused", "torch"])
@pytest.mark.parametrize("sizes", [(1, 8, 2), (2, 24, 5), (3, 10, 3), (4, 16, 4)], ids=repr)
def test_a_compact_network_runs_on_our_engines_with_exact_tiles(sizes, engine):
    module = PlainCompact(*sizes)
    torch.save({"params_ema": module.state_dict()}, "a.pth")
    upscaler = Upscaler("a.pth", engine=engine, device="cpu", tile=13)
    assert upscaler.scale == sizes[0]
    assert difference(upscaler(FLOATS), through(module, FLOATS)).max() < 1e-5


def test_a_compact_network_serves_every_command(photo):
    tensors = PlainCompact(2, 8, 3).state_dict()
    safetensors.torch.save_file({n: t.bfloat16() for n, t in tensors.items()}, "a.safetensors")
    (row,) = rows("info", "-m", "a.safetensors")
    assert row["architecture"] == {"family": "compact", "scale": 2, "channels": 8, "layers": 3}
    upscale("export", "-m", "a.safetensors", "-o", "a.onnx")
    assert difference(Upscaler("a.onnx")(FLOATS), Upscaler("a.safetensors")(FLOATS)).max() < 1e-5
    save("set/a.png", SAMPLE[:64, :64])
    ours, theirs, _ = rows("score", "-d", "set", "-m", "a.safetensors", "-m", "a.onnx")
    assert ours["psnr"] == pytest.approx(theirs["psnr"], abs=0.01)
    upscale("compare", photo, "-m", "a.safetensors", "-m", "a.onnx")
    assert rows("info", "-m", "a.onnx")[0]["macs"] is None
    assert "no weights to export" in error("export", "-m", "a.onnx", "-o", "b.onnx", status=2)


def test_a_model_that_only_cleans_reaches_any_size():
    torch.save(PlainCompact(1, 8, 2).state_dict(), "a.pth")
    assert Upscaler("a.pth")(PHOTO).shape == PHOTO.shape
    cleaned = Image.fromarray(Upscaler("a.pth", precision="fp32")(PHOTO))
    expected = np.asarray(cleaned.resize((96, 64), Image.Resampling.LANCZOS))
    assert difference(Upscaler("a.pth", 2, precision="fp32")(PHOTO), expected).mean() < 0.6


def onnx_file(nodes, shape=("n", 3, "h", "w"), kind=TensorProto.FLOAT, **constants):
    """`nodes` lead from x to y."""
    graph = helper.make_graph(
        [
            helper.make_node(op, inputs, [output], **options)
            for op, inputs, output, options in nodes
        ],
        "test",
        [helper.make_tensor_value_info("x", kind, shape)],
        [helper.make_tensor_value_info("y", kind, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    save_model(model, "a.onnx")
    return "a.onnx"


TWICE = np.float32([1, 1, 2, 2])
DOUBLING = [("Resize", ["x", "", "twice"], "y", {})]
IN_BLOCKS = [
    ("SpaceToDepth", ["x"], "a", {"blocksize": 8}),
    ("DepthToSpace", ["a"], "b", {"blocksize": 8}),
    ("Resize", ["b", "", "twice"], "y", {}),
]


@pytest.mark.parametrize(
    ("nodes", "options"),
    [
        (DOUBLING, {}),
        (DOUBLING, {"shape": (1, 1, "h", "w")}),
        (DOUBLING, {"shape": (1, 3, 24, 32)}),
        (DOUBLING, {"kind": TensorProto.FLOAT16}),
        (IN_BLOCKS, {}),
    ],
    ids=["plain", "grey", "fixed size", "fp16", "multiples of 8"],
)
@pytest.mark.parametrize("settings", [{}, {"tile": 11, "ensemble": True}, {"tile": 1}], ids=repr)
def test_an_onnx_model_takes_any_picture(nodes, options, settings):
    upscaler = Upscaler(onnx_file(nodes, twice=TWICE, **options), **settings)
    picture = PHOTO[:5, :7] if settings == {"tile": 1} else PHOTO[:29, :45]
    for pixels in (picture, picture[:1, :1, 0], np.dstack([picture, picture[..., 0] | 128])):
        assert np.array_equal(upscaler(pixels), pixels.repeat(2, 0).repeat(2, 1))


def test_tiles_of_a_model_that_sees_its_whole_input_show_no_seam():
    nodes = [("GlobalAveragePool", ["x"], "mean", {}), ("Mean", ["x", "mean"], "y", {})]
    ramp = np.add.outer(np.arange(150), np.arange(200)).astype(np.float32) / 350
    result = Upscaler(onnx_file(nodes), tile=50)(ramp)
    step_between_tiles = 50 / 350 / 2
    assert max(np.abs(np.diff(result, axis=axis)).max() for axis in (0, 1)) < step_between_tiles / 8


def test_another_kind_of_model_gets_all_our_care_for_files():
    deep = np.random.default_rng(0).integers(1, 65536, (12, 10), np.uint16)
    save("dir/deep.png", deep, dpi=(300, 300))
    (row,) = rows("dir", "-m", onnx_file(DOUBLING, twice=TWICE))
    assert np.array_equal(load(row["output"]), deep.repeat(2, 0).repeat(2, 1))
    assert round(Image.open(row["output"]).info["dpi"][0]) == 300


def test_an_onnx_model_of_another_purpose_or_a_damaged_one_is_one_line(photo):
    assert "not a model for enl" in error(photo, "-m", onnx_file([("Flatten", ["x"], "y", {})]))
    to_levels = onnx_file([("Mul", ["x", "peak"], "y", {})], peak=np.float32([255]))
    assert "not in 0..1" in error(photo, "-m", to_levels)
    Path("a.onnx").write_bytes(Path("a.onnx").read_bytes()[:30])
    assert "a.onnx: damaged" in error(photo, "-m", "a.onnx")


@pytest.mark.parametrize(("library", "extra"), [("onnxruntime", "onnx"), ("spandrel", "spandrel")])
def test_a_missing_library_is_a_one_line_hint(photo, library, extra):
    torch.save({"other.weight": torch.ones(1)}, "a.pth")
    model = onnx_file(DOUBLING, twice=TWICE) if extra == "onnx" else "a.pth"
    without = f"import sys; sys.modules['{library}'] = None; import upscale.__main__ as m; m.main()"
    done = subprocess.run([sys.executable, "-c", without, photo, "-m", model], capture_output=True)
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)
    assert f".[{extra}]".encode() in done.stderr
    if extra == "spandrel":
        assert b"not an SCNet, an SCFFN or" in done.stderr


@pytest.mark.filterwarnings("ignore")
def test_a_files_code_is_never_run():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    torch.save({"model.0.weight": Trap()}, "a.ckpt")
    torch.save(nn.Conv2d(3, 3, 1), "a.pt")  # a whole module, which names its class
    for name in ("a.ckpt", "a.pt"):
        with pytest.raises(UpscaleError, match="plain tensors"):
            Upscaler(name)
    assert not Path("sprung").exists()


def small_model(name):
    from spandrel.architectures import ESRGAN, NAFNet, SwinIR

    torch.manual_seed(0)
    swin = {"depths": [2], "num_heads": [2], "window_size": 8, "img_size": 16, "embed_dim": 12}
    return {
        "ESRGAN": lambda: ESRGAN.ESRGAN(num_filters=8, num_blocks=1, scale=4),
        "transformer": lambda: SwinIR.SwinIR(**swin, upscale=2, upsampler="pixelshuffledirect"),
        "x1": lambda: NAFNet.NAFNet(width=8, enc_blk_nums=[1, 1], dec_blk_nums=[1, 1]),
        "grey": lambda: PlainCompact(2, 8, 3, colours=1),
    }[name]().eval()


@pytest.mark.parametrize("name", ["ESRGAN", "transformer", "x1", "grey"])
def test_spandrels_models_give_their_own_results_at_any_size(name):
    module = small_model(name)
    torch.save({"params": module.state_dict()}, "a.pth")
    upscaler = Upscaler("a.pth", device="cpu")
    inputs = np.split(FLOATS, 3, 2) if name == "grey" else [FLOATS]
    expected = np.dstack([through(module, one) for one in inputs])
    assert difference(upscaler(FLOATS), expected).max() < 1e-5
    for height, width in ((1, 1), (13, 21)):
        result = Upscaler("a.pth", device="cpu", tile=9)(PHOTO[:height, :width])
        assert result.shape == (height * upscaler.scale, width * upscaler.scale, 3)


def test_a_spandrel_model_comes_from_the_hub_and_is_described(hub, photo):
    weights = safetensors.torch.save(small_model("ESRGAN").state_dict())
    hub.repository("me/nets").commit({"big.safetensors": weights})
    address = "hf://me/nets/big.safetensors"
    assert rows(photo, "-m", address)[0]["output"] == "photo_x4_big.png"
    assert "family ESRGAN" in upscale("info", "-m", address).stdout


def test_a_spandrel_model_of_another_purpose_or_a_damaged_one_is_refused():
    from spandrel.architectures import ESRGAN, LaMa

    whole = small_model("ESRGAN").state_dict()
    inpainting = LaMa.LaMa().state_dict()
    for tensors, words in [
        ({"fc.weight": torch.ones(2, 2)}, "not a picture model"),
        (
            {
                name: t.flatten()[:1].reshape([1] * t.ndim).expand(t.shape)
                for name, t in inpainting.items()
            },
            "filling in holes",
        ),
        (
            ESRGAN.ESRGAN(in_nc=1, out_nc=2, num_filters=8, num_blocks=1).state_dict(),
            "1 channels to 2",
        ),
        (dict(list(whole.items())[:-1]), "damaged"),
        ({name: tensor * torch.nan for name, tensor in whole.items()}, "not finite"),
    ]:
        torch.save(tensors, "a.pth")
        with pytest.raises(UpscaleError, match=words):
            Upscaler("a.pth", device="cpu")(PHOTO)


@needs_shared("peers")
def test_real_esrgan_matches_ncnn_within_one_level():
    import ncnn

    net, stem = ncnn.Net(), SHARED / "peers/realesr-general-x4v3"
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_bf16_storage = False
    net.load_param(f"{stem}.param"), net.load_model(f"{stem}.bin")
    extractor, planes = net.create_extractor(), FLOATS.transpose(2, 0, 1).copy()
    extractor.input(net.input_names()[0], ncnn.Mat(planes))
    theirs = np.array(extractor.extract(net.output_names()[0])[1]).transpose(1, 2, 0)
    ours = Upscaler(f"{stem}.pth", precision="fp32", device="cpu", tile=20)(PHOTO)
    assert difference(ours, theirs.clip(0, 1) * 255).max() < 1
