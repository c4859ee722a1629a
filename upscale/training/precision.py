"""The number format for those parts of training that need little precision."""

import torch

from upscale.engines.cpu.target import host_target


def quickest_type(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and host_target().bf16_dot
    return torch.bfloat16 if native else torch.float32
