"""What a user would write without upscale: SCNet x4 in PyTorch and Pillow. WEIGHTS IN OUT."""

import sys

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.nn import functional

STEPS = [(-1, 0), (1, 0), (0, -1), (0, 1), (1, 1), (1, -1), (-1, 1), (-1, -1)]
weights = {name: tensor.float() for name, tensor in load_file(sys.argv[1]).items()}


def conv(name, x, slope=None):
    y = functional.conv2d(x, weights[f"{name}.weight"], weights[f"{name}.bias"])
    return y if slope is None else functional.leaky_relu_(y, slope)


def shift(x):
    height, width = x.shape[2:]
    groups = zip(functional.pad(x, (1, 1, 1, 1)).chunk(8, 1), STEPS, strict=True)
    return torch.cat(
        [g[..., 1 + dy :, 1 + dx :][..., :height, :width] for g, (dy, dx) in groups], 1
    )


with torch.inference_mode():
    image = (
        torch.tensor(np.asarray(Image.open(sys.argv[2]).convert("RGB"))).permute(2, 0, 1)[None]
        / 255
    )
    x = conv("conv_first", image, 0.1)
    for block in range(sum(name.endswith("conv1.weight") for name in weights)):
        x = x + conv(f"body.{block}.conv2", shift(conv(f"body.{block}.conv1", x, 0)))
    for stage in ("upconv1.up_layer", "upconv2.up_layer"):
        x = functional.pixel_shuffle(conv(f"{stage}.3", shift(conv(f"{stage}.0", x, 0.02)), 0.1), 2)
    x = conv("conv_last", conv("conv_hr", x, 0.1))
    x += functional.interpolate(image, scale_factor=4, mode="bilinear")
    Image.fromarray(x[0].permute(1, 2, 0).mul(255).round().clamp(0, 255).byte().numpy()).save(
        sys.argv[3]
    )
