"""VGG16's feature maps, in which distance follows the eye better than it does in pixels."""

from collections.abc import Callable, Iterator
from importlib.metadata import PackageNotFoundError, distribution
from itertools import islice
from pathlib import Path

import safetensors
import torch
from torch import Tensor
from torch.nn import functional

from upscale.system.errors import missing_extra
from upscale.training.losses import colour
from upscale.weights.checkpoint import torch_tensors
from upscale.weights.hub import HubFile, fetch

WEIGHTS = HubFile("timm/vgg16.tv_in1k", None, "model.safetensors")
_STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))  # the layers' numbers
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet


def standardised(pictures: Tensor) -> Tensor:
    """From N×H×W×3 in 0..1 to the planes that networks trained on ImageNet take."""
    centred = (pictures - colour(_MEAN, pictures.device)) / colour(_DEVIATION, pictures.device)
    return centred.permute(0, 3, 1, 2)


def lpips_weights() -> list[Tensor]:
    """How much each channel of each stage counts, as LPIPS's authors learned it from people."""
    try:  # not imported, since that would need torchvision
        path = distribution("lpips").locate_file("lpips/weights/v0.1/vgg.pth")
    except PackageNotFoundError:
        raise missing_extra("features", "the feature loss") from None
    stored = torch_tensors(Path(str(path)))
    return [stored[f"lin{stage}.model.1.weight"].flatten() for stage in range(len(_STAGES))]


class VGG:
    def __init__(self, stages: int, device: torch.device, dtype: torch.dtype) -> None:
        self._dtype = dtype
        with safetensors.safe_open(fetch(WEIGHTS), "pt") as file:

            def layer(number: int) -> tuple[Tensor, Tensor]:
                weight, bias = (
                    file.get_tensor(f"features.{number}.{part}").to(device, dtype)
                    for part in ("weight", "bias")
                )
                return weight.contiguous(memory_format=torch.channels_last), bias

            self._stages = [list(map(layer, numbers)) for numbers in islice(_STAGES, stages)]

    def maps(self, pictures: Tensor, halved: Callable[[Tensor], Tensor]) -> Iterator[Tensor]:
        """Each stage's last map, N×C×H×W. `halved` is the pooling between two stages."""
        x = standardised(pictures).to(self._dtype)
        for index, layers in enumerate(self._stages):
            x = halved(x) if index else x
            for weight, bias in layers:
                x = functional.conv2d(x, weight, bias, padding=1).relu_()
            yield x
