"""The CPU's integer kernels against torch's autograd."""

from dataclasses import replace

import pytest
import torch
from support import SAMPLE, random_weights, tied_weights

from upscale.engines.cpu.target import host_target
from upscale.engines.torch_engine import gpu_devices
from upscale.engines.torch_module import MOST_SUMMED_ROWS
from upscale.networks.families.scffn import SCFFN
from upscale.networks.families.scnet import SCNet
from upscale.training.gradients import Gradients, torch_pass
from upscale.training.kernels.integer_pass import IntegerPass
from upscale.training.losses import root_squared_loss
from upscale.training.parameters import joined, parted
from upscale.training.ties import Ties

# Odd sides, and patches of unlike brightness.
SMALL = torch.tensor(SAMPLE[60:111, 100:119] / 255).float().view(3, 17, 19, 3)


def truth_for(architecture):
    scale = architecture.scale
    return SMALL.repeat_interleave(scale, 1).repeat_interleave(scale, 2)


def worst_error(found, expected):
    assert found.keys() == expected.keys()
    return max(
        (found[name].cpu() - right).norm() / right.norm() for name, right in expected.items()
    )


def averaged_over_ties(network, gradients):
    ordered = {name: gradients[name] for name in network.shapes}
    return parted(Ties(network, SMALL.device).averaged(joined(ordered.values())), ordered)


@pytest.mark.parametrize(
    ("architecture", "tied", "lanes"),
    [
        (SCFFN(2), False, 8),
        (SCNet(3, 16, 2, "direct", "shift16"), False, 16),
        (SCNet(2, 24, 1, "bilinear"), True, 4),
        (SCNet(3, 64, 2), True, 8),
        (SCNet(4, 64, 2), True, 16),
        (SCNet(4, 64, 1, "direct", "shift16"), True, 8),
    ],
    ids=repr,
)
def test_the_integer_kernels_give_torchs_gradients(architecture, tied, lanes):
    network, make = architecture.network, tied_weights if tied else random_weights
    weights = {name: torch.tensor(tensor) for name, tensor in make(architecture).items()}
    aim = truth_for(architecture), root_squared_loss
    kernels = IntegerPass(network, SMALL.shape, tied, replace(host_target(), lanes=lanes))
    kernels(weights, 1 - SMALL, *aim)  # so that stale memory would show
    loss, found = kernels(weights, SMALL, *aim)
    right_loss, expected = torch_pass(network, weights, SMALL, *aim)
    assert loss.item() == pytest.approx(right_loss.item(), rel=1e-3)
    if tied:
        found, expected = (averaged_over_ties(network, each) for each in (found, expected))
    # A rounded number near zero may land on the other side of an activation's kink.
    assert worst_error(found, expected) < (0.05 if architecture == SCFFN(2) else 0.02)


def test_a_batch_in_pieces_and_a_loss_on_planes_give_torchs_gradients():
    architecture = SCNet(2, 128, 1, "direct")
    weights = {name: torch.tensor(tensor) for name, tensor in random_weights(architecture).items()}
    small = torch.tensor(SAMPLE[:192, :48] / 255).float().view(4, 48, 48, 3)
    truth = small.repeat_interleave(2, 1).repeat_interleave(2, 2)

    def on_planes(large, truth):
        return (large - truth).permute(0, 3, 1, 2).contiguous().square().sum()

    kernels = IntegerPass(architecture.network, small.shape, False, host_target())
    found = kernels(weights, small, truth, on_planes)[1]
    expected = torch_pass(architecture.network, weights, small, truth, on_planes)[1]
    assert worst_error(found, expected) < 0.02


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("gpu", marks=pytest.mark.skipif(not gpu_devices(), reason="needs a GPU"))],
)
def test_threads_and_devices_give_the_whole_batchs_gradients(device):
    architecture = SCNet(2, 16, 1)
    device = torch.device(gpu_devices()[0] if device == "gpu" else "cpu")
    weights = {name: torch.tensor(tensor) for name, tensor in random_weights(architecture).items()}
    truth = truth_for(architecture)
    loss, found = Gradients(architecture.network, False, device, threads=2)(
        {name: tensor.to(device) for name, tensor in weights.items()},
        SMALL.to(device),
        truth.to(device),
        root_squared_loss,
    )
    right_loss, expected = torch_pass(
        architecture.network, weights, SMALL, truth, lambda *pair: root_squared_loss(*pair) / 3
    )
    assert loss.item() == pytest.approx(right_loss.item(), rel=0.01)
    assert worst_error(found, expected) < (0.02 if device.type == "cpu" else 0.1)


def test_a_product_in_short_sums_gives_the_same_gradients(monkeypatch):
    """As on Apple's GPUs."""
    architecture, longest, linear = SCNet(2, 16, 1), [], torch.nn.functional.linear
    weights = {name: torch.tensor(tensor) for name, tensor in random_weights(architecture).items()}
    job = architecture.network, weights, SMALL, truth_for(architecture), root_squared_loss
    expected = torch_pass(*job)[1]
    monkeypatch.setitem(MOST_SUMMED_ROWS, "cpu", 500)
    monkeypatch.setattr(
        torch.nn.functional, "linear", lambda x, *rest: longest.append(len(x)) or linear(x, *rest)
    )
    assert worst_error(torch_pass(*job)[1], expected) < 1e-4
    assert max(longest) == 500
