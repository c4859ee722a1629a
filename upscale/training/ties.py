"""Keeps weights tied while they train, so that one patch teaches all four turns of a feature."""

from itertools import accumulate

import torch
from torch import Tensor

from upscale.networks import Network
from upscale.networks.symmetry import QUARTER_TURN, four_turns, moved_places


class Ties:
    def __init__(self, network: Network, device: torch.device) -> None:
        self._places = {
            name: torch.from_numpy(four_turns(once.ravel())).to(device)
            for name, once in moved_places(network, QUARTER_TURN).items()
        }
        places = [self._places[name] for name in network.shapes]
        starts = accumulate((own.shape[1] for own in places), initial=0)
        self._all_places = torch.cat(list(map(torch.add, places, starts)), 1).int()

    def tied(self, name: str, tensor: Tensor) -> Tensor:
        """Each number replaced by the first that it is tied to, which keeps their spread."""
        return tensor.reshape(-1).index_select(0, self._places[name].amin(0)).view(tensor.shape)

    def averaged(self, numbers: Tensor) -> Tensor:
        """Of all the network's tensors, joined in their order."""
        return numbers.index_select(0, self._all_places.view(-1)).view(4, -1).mean(0)
