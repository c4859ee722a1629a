"""Muon for the hidden weights, and Adam for the biases and the first and last layers."""

from collections import defaultdict

import torch
from torch import Tensor

from upscale.networks import Network
from upscale.training.precision import quickest_type

_MOMENTUM = 0.95
_WEIGHT_DECAY = 0.02
_ADAM_SHARE = 0.2  # of Muon's rate
_ADAM_BETAS = (0.9, 0.99)


class Optimiser:
    """Its whole state is the flat `state`, which a training checkpoint stores as it is."""

    def __init__(self, network: Network, weights: dict[str, Tensor]) -> None:
        self.weights = weights
        hidden = [f"{conv.name}.weight" for conv in network.convs[1:-1]]
        self.by_shape: dict[torch.Size, list[str]] = defaultdict(list)
        for name in hidden:
            self.by_shape[weights[name].shape].append(name)
        self.others = [name for name in weights if name not in hidden]
        self.state = {f"momentum.{name}": torch.zeros_like(w) for name, w in weights.items()}
        self.state |= {f"variance.{name}": torch.zeros_like(weights[name]) for name in self.others}

    @torch.no_grad()
    def step(self, gradients: dict[str, Tensor], rate: Tensor, number: Tensor) -> None:
        """Take step `number`, counted from 1."""
        for shape, names in self.by_shape.items():
            fresh = [gradients[name] for name in names]
            momenta = [self.state[f"momentum.{name}"] for name in names]
            torch._foreach_lerp_(momenta, fresh, 1 - _MOMENTUM)
            nesterov = torch.stack(fresh).lerp_(torch.stack(momenta), _MOMENTUM).flatten(2)
            size = rate * max(1, nesterov.shape[1] / nesterov.shape[2]) ** 0.5
            weights = [self.weights[name] for name in names]
            torch._foreach_mul_(weights, 1 - rate * _WEIGHT_DECAY)
            updates = size * _orthogonalised(nesterov).reshape(-1, *shape)
            torch._foreach_sub_(weights, updates.unbind())
        self._adam([gradients[name] for name in self.others], rate * _ADAM_SHARE, number)

    def _adam(self, fresh: list[Tensor], rate: Tensor, number: Tensor) -> None:
        first, second = _ADAM_BETAS
        momenta = [self.state[f"momentum.{name}"] for name in self.others]
        variances = [self.state[f"variance.{name}"] for name in self.others]
        torch._foreach_lerp_(momenta, fresh, 1 - first)
        torch._foreach_lerp_(variances, torch._foreach_mul(fresh, fresh), 1 - second)
        spreads = torch._foreach_sqrt(variances)
        torch._foreach_add_(spreads, 1e-9)
        size = rate * (1 - second**number) ** 0.5 / (1 - first**number)
        updates = torch._foreach_mul(momenta, -size)
        torch._foreach_addcdiv_([self.weights[name] for name in self.others], updates, spreads)


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Bring each matrix's singular values near 1 with five Newton-Schulz steps."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.to(quickest_type(x.device))  # the steps need no precision
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return (x.mT if tall else x).float()
