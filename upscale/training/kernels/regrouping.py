"""The same network with its shift's groups in another order, for vectors wider than a group.

The Fourier loops need whole vectors that pass into each other with each turn. 64 channels have
groups of 8, so on AVX-512 a straight step and a slanted one must lie side by side.
"""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from upscale.networks import Network
from upscale.networks.operations import Conv, Node
from upscale.networks.symmetry import groups_by_turn, regrouped_places, shift_of
from upscale.training.parameters import Tensors


class Regrouping:
    """It changes nothing where the groups already fill whole vectors."""

    def __init__(self, network: Network, tied: bool, lanes: int) -> None:
        self.network = network
        self._places: dict[str, tuple[Tensor, Tensor]] = {}
        shift = shift_of(network)
        if not (tied and shift and len(shift.taps[0].channels) % lanes):
            return
        groups = groups_by_turn(shift)
        for name, places in regrouped_places(network, groups).items():
            there = torch.from_numpy(places.ravel())
            self._places[name] = there, there.argsort()

        def regrouped(node: Node) -> Node:
            if not (isinstance(node, Conv) and node.size == 1 and node.radius):
                return node
            moved = zip(node.taps, (node.taps[group] for group in groups), strict=True)
            taps = tuple(tap._replace(channels=place.channels) for place, tap in moved)
            return replace(node, taps=taps)

        self.network = network.rebuilt(regrouped)

    def there(self, tensors: Mapping[str, Tensor]) -> Tensors:
        return self._moved(tensors, 0)

    def back(self, tensors: Mapping[str, Tensor]) -> Tensors:
        return self._moved(tensors, 1)

    def _moved(self, tensors: Mapping[str, Tensor], way: int) -> Tensors:
        moved = dict(tensors)
        for name, places in self._places.items():
            flat = tensors[name].reshape(-1).index_select(0, places[way])
            moved[name] = flat.view(tensors[name].shape)
        return moved
