from dataclasses import replace

import numpy as np
import pytest
import torch
from support import random_weights, reference
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from upscale.networks import PRESETS
from upscale.networks.families.scffn import SCFFN
from upscale.networks.families.scnet import SCNet


@pytest.mark.parametrize(
    ("name", "changes", "thousand_parameters", "gigamacs"),
    [
        ("scnet-t", {}, 179, 17.4),
        ("scnet-b", {}, 579, 40.1),
        ("scnet-l", {}, 1239, 99.5),
        ("scnet-t", {"head": "bilinear"}, 154, 20.9),
        ("scnet-b", {"head": "bilinear"}, 554, 43.6),
        ("scnet-l", {"head": "bilinear"}, 1140, 113.6),
        ("scffn", {"scale": 2}, 256, 68.9),
        ("scffn", {"scale": 3}, 256, 38.0),
        ("scffn", {}, 267, 27.2),
    ],
)
def test_counts_match_the_papers(name, changes, thousand_parameters, gigamacs):
    network = replace(PRESETS[name], **changes).network
    assert round(network.parameters / 1000) == thousand_parameters
    assert round(network.macs * 1280 * 720 / network.scale**2 / 1e9, 1) == gigamacs


def test_exact_parameter_counts():
    assert PRESETS["scnet-t"].network.parameters == 179_331
    assert PRESETS["scffn"].network.parameters == 267_339


@pytest.mark.parametrize("architecture", [*PRESETS.values(), SCNet(3, head="bilinear")], ids=repr)
def test_multiply_adds_match_torchs_flop_counter(architecture):
    with FlopCounterMode(display=False) as counter:
        reference(architecture, random_weights(architecture), np.zeros((6, 5, 3), np.float32))
    once_for_the_picture = 24 * 24 * len(architecture.network.gates)
    assert counter.get_total_flops() == 2 * (30 * architecture.network.macs + once_for_the_picture)


@pytest.mark.parametrize(
    "architecture", [SCNet(4, 32, 3), SCNet(3, 32, 2, "bilinear", "shift16")], ids=repr
)
def test_reach_is_how_far_one_pixel_spreads(architecture):
    weights, picture = (
        random_weights(architecture),
        np.random.default_rng(0).random((31, 31, 3), "f"),
    )
    changed = picture.copy()
    changed[15, 15] += 100
    moved = np.nonzero(
        (
            reference(architecture, weights, picture) != reference(architecture, weights, changed)
        ).any(2)
    )
    spread = np.abs(np.array(moved) // architecture.scale - 15).max()
    # The bilinear head's reach is rounded up.
    assert 0 <= architecture.network.reach - spread <= (architecture.head == "bilinear")


def test_scffn_follows_its_layer_table():
    weights = random_weights(SCFFN(4))
    tensors = {name: torch.tensor(tensor) for name, tensor in weights.items()}

    def conv(name, x):
        return functional.conv2d(
            x, tensors[f"{name}.weight"], tensors.get(f"{name}.bias"), padding="same"
        )

    def act(x):
        return functional.leaky_relu(x, 0.2)

    picture = np.random.default_rng(0).random((7, 9, 3), "f")
    image = torch.tensor(picture).permute(2, 0, 1)[None]
    first = conv("first", image - 0.45)
    x = conv("second", first)
    for block in (f"blocks.{i}" for i in range(12)):
        a, b = (
            conv(f"{block}.{side}.spread", act(conv(f"{block}.{side}.narrow", x))) for side in "ab"
        )
        x = x + conv(f"{block}.fuse", act(conv(f"{block}.widen", a * b)))
    x = conv("after_blocks", x) + first
    for stage in ("stages.0", "stages.1"):
        h = conv(f"{stage}.before", functional.interpolate(x, scale_factor=2))
        x = act(
            conv(
                f"{stage}.after",
                act(h * (1 + conv(f"{stage}.gate", h.mean((2, 3), True)).sigmoid())),
            )
        )
    expected = conv("last", x) + functional.interpolate(image, scale_factor=4, mode="bilinear")
    np.testing.assert_allclose(
        reference(SCFFN(4), weights, picture), expected[0].permute(1, 2, 0), atol=1e-5
    )
