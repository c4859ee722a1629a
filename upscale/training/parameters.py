"""The numbers that the optimiser moves, and the checkpoint's weights that they stand for.

The two differ in two ways. A layer that reads the raw picture trains as if that were centred,
which is quicker. And tied numbers must stay equal.
"""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from upscale.networks import Network
from upscale.networks.operations import MEAN_LEVEL, Weights
from upscale.training.growth import uncentred_layers
from upscale.training.ties import Ties

Tensors = dict[str, Tensor]


def joined(tensors: Iterable[Tensor]) -> Tensor:
    """One vector, on which one operation does the work of hundreds."""
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def parted(numbers: Tensor, like: Mapping[str, Tensor]) -> Tensors:
    parts = numbers.split([tensor.numel() for tensor in like.values()])
    return {name: part.view(like[name].shape) for name, part in zip(like, parts, strict=True)}


class Parameters:
    def __init__(
        self, network: Network, initial: Weights, tied: bool, device: torch.device
    ) -> None:
        self._uncentred = uncentred_layers(network)
        self._ties = Ties(network, device) if tied else None
        weights = {name: torch.tensor(initial[name], device=device) for name in network.shapes}
        self.tensors = self._with_biases_moved(self._tied(weights), MEAN_LEVEL)

    def weights(self) -> Tensors:
        return self._with_biases_moved(self.tensors, -MEAN_LEVEL)

    def final_weights(self) -> Weights:
        """Tied once more, since rounding lets tied numbers drift apart in their last bits."""
        return {name: tensor.cpu().numpy() for name, tensor in self._tied(self.weights()).items()}

    def own_gradients(self, of_weights: Tensors, length: Tensor) -> Tensors:
        """Over their `length`, so that no batch swamps the momentum; zero if that overflowed."""
        gradients = dict(of_weights)
        for layer in self._uncentred:  # its weights also move the checkpoint's bias
            through_bias = MEAN_LEVEL * gradients[f"{layer}.bias"].view(-1, 1, 1, 1)
            gradients[f"{layer}.weight"] = gradients[f"{layer}.weight"] - through_bias
        numbers = (joined(gradients[name] for name in self.tensors) / length).nan_to_num(0, 0, 0)
        return parted(self._ties.averaged(numbers) if self._ties else numbers, self.tensors)

    def _tied(self, tensors: Tensors) -> Tensors:
        if not self._ties:
            return tensors
        return {name: self._ties.tied(name, tensor) for name, tensor in tensors.items()}

    def _with_biases_moved(self, tensors: Tensors, level: float) -> Tensors:
        """By what each uncentred layer makes of a flat picture at this level."""
        moved = dict(tensors)
        for layer in self._uncentred:
            response = level * tensors[f"{layer}.weight"].sum((1, 2, 3))
            moved[f"{layer}.bias"] = tensors[f"{layer}.bias"] + response
        return moved
