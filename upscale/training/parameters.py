"""The numbers that the optimiser moves, and the checkpoint's weights that they stand for.

The two differ in two ways. A layer that reads the raw picture trains as if that were centred,
which is quicker. And tied numbers must stay equal.
"""

import torch
from torch import Tensor

from upscale.networks import Network
from upscale.networks.operations import MEAN_LEVEL, Weights
from upscale.training.growth import uncentred_layers
from upscale.training.ties import Ties

Tensors = dict[str, Tensor]


class Parameters:
    def __init__(
        self, network: Network, initial: Weights, tied: bool, device: torch.device
    ) -> None:
        self._uncentred = uncentred_layers(network)
        self._ties = Ties(network, device) if tied else None
        weights = {name: torch.tensor(array, device=device) for name, array in initial.items()}
        self.tensors = self._with_biases_moved(self._tied(weights), MEAN_LEVEL)

    def weights(self) -> Tensors:
        return self._with_biases_moved(self.tensors, -MEAN_LEVEL)

    def final_weights(self) -> Weights:
        """Tied once more, since rounding lets tied numbers drift apart in their last bits."""
        return {name: tensor.cpu().numpy() for name, tensor in self._tied(self.weights()).items()}

    def own_gradients(self, of_weights: Tensors) -> Tensors:
        gradients = dict(of_weights)
        for layer in self._uncentred:  # its weights also move the checkpoint's bias
            through_bias = MEAN_LEVEL * gradients[f"{layer}.bias"].view(-1, 1, 1, 1)
            gradients[f"{layer}.weight"] = gradients[f"{layer}.weight"] - through_bias
        if not self._ties:
            return gradients
        return {name: self._ties.averaged(name, gradient) for name, gradient in gradients.items()}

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
