"""A network's gradients from the CPU's training kernels. torch serves only the other operations."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from upscale.engines.cpu.target import Target
from upscale.engines.torch_module import apply
from upscale.networks import Network
from upscale.networks.graph import last_readers
from upscale.networks.operations import Add, Conv, Enlarge, Image, Node, Offset
from upscale.networks.symmetry import free_orbits
from upscale.training.kernels.integer_layer import IntegerLayer
from upscale.training.kernels.layer import Scratch
from upscale.training.kernels.regrouping import Regrouping
from upscale.training.losses import Loss
from upscale.training.parameters import Tensors

_Backward = Callable[[Tensor], None]
_CACHED_NUMBERS = 400_000  # in one map; beyond it the kernels wait for memory


class IntegerPass:
    """Serves one thread, and batches of one size. Each call reuses its gradients' memory.

    Where the weights are `tied`, a gradient may be right only in its mean over each four.
    """

    def __init__(self, network: Network, size: torch.Size, tied: bool, target: Target) -> None:
        self._regrouping = Regrouping(network, tied, target.lanes)
        network = self._regrouping.network
        self._network, self._patches = network, _patches_at_once(network, size)
        size = torch.Size([self._patches, *size[1:]])
        # A convolution does the work of the addition or pixel shuffle that alone reads it.
        self._convs: dict[Node, Conv] = {conv: conv for conv in network.convs}
        for node in network.nodes:
            joins = isinstance(node, Add) or node.shuffle_factor > 1
            if joins and (conv := network.fusable(node)):
                self._convs[node] = self._convs.pop(conv)
        joined = set(self._convs.values()) - self._convs.keys()
        self._nodes = [node for node in network.nodes if node not in joined]
        scratch: Scratch = {}
        tied_orbits = free_orbits(network) if tied else {}
        self._layers = {
            conv: IntegerLayer(
                conv, size, node.shuffle_factor, tied_orbits.get(conv), target, scratch
            )
            for node, conv in self._convs.items()
        }
        self._last_reader = last_readers(self._nodes, self._sources)
        self._map_gradients: dict[Node, Tensor] = {}
        self._gradients: Tensors = {}

    def __call__(
        self, weights: Mapping[str, Tensor], small: Tensor, truth: Tensor, loss: Loss
    ) -> tuple[Tensor, Tensors]:
        weights = self._regrouping.there(weights)
        for layer in self._layers.values():
            layer.start_step(weights)
        self._gradients = {}
        pieces = zip(small.split(self._patches), truth.split(self._patches), strict=True)
        total = torch.stack([self._there_and_back(weights, *piece, loss) for piece in pieces]).sum()
        for layer in self._layers.values():
            self._gradients |= layer.gradients()
        return total, self._regrouping.back(self._gradients)

    def _there_and_back(
        self, weights: Mapping[str, Tensor], small: Tensor, truth: Tensor, loss_of: Loss
    ) -> Tensor:
        values, tape = {self._network.inputs[0]: small}, []
        for node in self._nodes:
            sources = self._sources(node)
            step = self._convolve if node in self._convs else self._apply
            values[node], backward = step(node, [values[s] for s in sources], weights)
            tape.append((node, backward))
            for source in sources:
                if self._last_reader[source] is node:
                    values.pop(source, None)
        large = values[self._network.output].requires_grad_()
        loss = loss_of(large, truth)
        # The kernels read by address, and a loss that permutes the picture permutes its gradient.
        self._map_gradients[self._network.output] = torch.autograd.grad(loss, large)[0].contiguous()
        while tape:
            node, backward = tape.pop()
            if node in self._map_gradients:
                backward(self._map_gradients.pop(node))
        return loss.detach()

    def _sources(self, node: Node) -> list[Node]:
        conv = self._convs.get(node, node)
        others = [] if conv is node else [s for s in node.sources if s is not conv]
        return [*conv.sources, *others]

    def _convolve(
        self, node: Node, maps: list[Tensor], weights: Mapping[str, Tensor]
    ) -> tuple[Tensor, _Backward]:
        conv, factor = self._convs[node], node.shuffle_factor
        layer, (source, *added) = self._layers[conv], self._sources(node)
        size = maps[0].shape
        y = layer.forward(*maps)

        def backward(dy: Tensor) -> None:
            if factor > 1:
                dy = dy.view(size[0], size[1], factor, size[2], -1).transpose(2, 3).contiguous()
            adding = source in self._map_gradients
            if not adding and _learns(source):
                self._map_gradients[source] = torch.empty(size)
            layer.backward(dy, self._map_gradients.get(source), adding)
            for other in added:
                self._add_gradient(other, dy)

        if factor > 1:
            y = y.view(*size[:3], factor, -1).transpose(2, 3)
            y = y.reshape(size[0], size[1] * factor, size[2] * factor, -1)
        return y.contiguous(), backward

    def _apply(
        self, node: Node, maps: list[Tensor], weights: Mapping[str, Tensor]
    ) -> tuple[Tensor, _Backward]:
        maps = [
            x.detach().requires_grad_(_learns(s)) for s, x in zip(node.sources, maps, strict=True)
        ]
        own = {name: weights[name].detach().requires_grad_() for name in node.shapes}
        y = apply(node, maps, own, None)

        def backward(dy: Tensor) -> None:
            y.backward(dy)
            for name, tensor in own.items():
                if tensor.grad is not None:
                    self._gradients[name] = tensor.grad + self._gradients.get(name, 0)
            for source, x in zip(node.sources, maps, strict=True):
                if x.grad is not None:
                    self._add_gradient(source, x.grad.contiguous())

        return y.detach().contiguous(), backward

    def _add_gradient(self, node: Node, gradient: Tensor) -> None:
        if node in self._map_gradients:
            self._map_gradients[node] += gradient
        elif _learns(node):
            self._map_gradients[node] = gradient


def _patches_at_once(network: Network, size: torch.Size) -> int:
    """A batch goes through in equal pieces, whose blocks' maps stay in the cache."""
    count, height, width, _ = size
    fitting = max(_CACHED_NUMBERS // (height * width * network.convs[0].channels), 1)
    return next(patches for patches in range(fitting, 0, -1) if count % patches == 0)


def _learns(node: Node) -> bool:
    """Whether any weight lies before this map."""
    return (
        _learns(node.sources[0]) if isinstance(node, Offset | Enlarge) else type(node) is not Image
    )
