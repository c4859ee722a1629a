"""Three distances that follow the eye better than PSNR does. Lower is better.

LPIPS (Zhang et al., 2018) and DISTS (Ding et al., 2020) weigh VGG16's features by numbers that
their authors publish in packages: `pip install --no-deps lpips dists-pytorch`.
"""

from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from upscale.training.vgg import VGG, lpips_weights, standardised
from upscale.weights.checkpoint import torch_tensors
from upscale.weights.hub import HubFile, fetch

RESNET = HubFile("timm/resnet18.a1_in1k", None, "model.safetensors")


class Maps(NamedTuple):
    """What each distance sees in one picture."""

    lpips: list[Tensor]
    dists: list[Tensor]
    resnet: list[Tensor]


class Distances:
    def __init__(self) -> None:
        self._vgg = VGG(5, torch.device("cpu"), torch.float32)
        self._resnet = safetensors.torch.load_file(fetch(RESNET))
        self._lpips = [weights[:, None, None] for weights in lpips_weights()]
        published = distribution("dists-pytorch").locate_file("DISTS_pytorch/weights.pt")
        dists = torch_tensors(Path(published))
        both = torch.stack([dists["alpha"].flatten(), dists["beta"].flatten()])
        self._dists = both / both.sum()

    @torch.no_grad()
    def maps(self, pixels: np.ndarray) -> Maps:
        picture = torch.tensor(pixels)[None] / 255
        by_maximum = self._vgg.maps(picture, partial(functional.max_pool2d, kernel_size=2))
        return Maps(
            [_unit_length(x) for x in by_maximum],
            [picture.permute(0, 3, 1, 2), *self._vgg.maps(picture, _pooled_by_energy)],
            [_unit_length(x) for x in self._resnet_stages(standardised(picture))],
        )

    @torch.no_grad()
    def between(self, ours: Maps, truth: Maps) -> dict[str, float]:
        stages = zip(ours.lpips, truth.lpips, self._lpips, strict=True)
        lpips = sum(((a - b).square() * weight).sum(1).mean() for a, b, weight in stages)
        likeness = torch.cat(list(map(_likeness, ours.dists, truth.dists)), 1)
        stages = zip(ours.resnet, truth.resnet, strict=True)
        resnet = sum((a - b).square().sum(1).mean() for a, b in stages) / len(ours.resnet)
        dists = 1 - (likeness * self._dists).sum()
        return {"LPIPS": float(lpips), "DISTS": float(dists), "ResNet": float(resnet)}

    def _resnet_stages(self, x: Tensor) -> list[Tensor]:
        def layer(x: Tensor, conv: str, norm: str, stride: int = 1) -> Tensor:
            weight = self._resnet[f"{conv}.weight"]
            x = functional.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
            parts = ("running_mean", "running_var", "weight", "bias")
            return functional.batch_norm(x, *(self._resnet[f"{norm}.{part}"] for part in parts))

        x = functional.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
        stages = []
        for stage in (1, 2, 3):
            for block in (0, 1):
                name, stride = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1
                y = layer(x, f"{name}.conv1", f"{name}.bn1", stride).relu()
                if stride > 1:
                    x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
                x = (x + layer(y, f"{name}.conv2", f"{name}.bn2")).relu()
            stages.append(x)
        return stages


def _unit_length(x: Tensor) -> Tensor:
    return functional.normalize(x.float(), dim=1, eps=1e-10)


def _pooled_by_energy(x: Tensor) -> Tensor:
    window = torch.outer(*[x.new_tensor([0.25, 0.5, 0.25])] * 2).expand(x.shape[1], 1, 3, 3)
    energy = functional.conv2d(x.square(), window, stride=2, padding=1, groups=x.shape[1])
    return (energy + 1e-12).sqrt()


def _likeness(a: Tensor, b: Tensor) -> Tensor:
    """For each channel, how alike the means are, and how alike the variations about them."""
    a, b = a[0].flatten(1).float(), b[0].flatten(1).float()
    mean_a, mean_b = a.mean(1), b.mean(1)
    a, b = a - mean_a[:, None], b - mean_b[:, None]
    means = (2 * mean_a * mean_b + 1e-6) / (mean_a**2 + mean_b**2 + 1e-6)
    variations = (2 * (a * b).mean(1) + 1e-6) / ((a * a + b * b).mean(1) + 1e-6)
    return torch.stack([means, variations])
