"""A network's gradients from Triton kernels. torch serves only the operations between them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from upscale.engines.torch_module import apply
from upscale.networks import Network
from upscale.networks.operations import Add, Conv, Node
from upscale.training.cuda.layer import Layer
from upscale.training.losses import Loss
from upscale.training.parameters import Tensors, joined, parted


class _Chain(NamedTuple):
    """Layers of which only the next reads each, so none needs a pass for its activation."""

    source: Node
    layers: list[Layer]
    plus: Node | None = None  # is added to the last layer's result

    @property
    def names(self) -> list[str]:
        return [name for layer in self.layers for name in layer.conv.shapes]


class FusedPass:
    """For networks without PReLUs, in which a shift follows a convolution."""

    def __init__(self, network: Network) -> None:
        self._network, (self._chains, inside) = network, _chains_of(network)
        self._nodes = [node for node in network.nodes if node not in inside]

    def __call__(
        self, weights: Mapping[str, Tensor], small: Tensor, truth: Tensor, loss_of: Loss
    ) -> tuple[Tensor, Tensors]:
        leaves = {name: tensor.detach().requires_grad_() for name, tensor in weights.items()}
        halves = parted(joined(weights.values()).half(), weights)
        values = {self._network.inputs[0]: small}
        for node in self._nodes:
            if chain := self._chains.get(node):
                plus = values[chain.plus] if chain.plus else None
                inputs = values[chain.source].half().contiguous()
                own = [leaves[name] for name in chain.names]
                values[node] = _Through.apply(chain, halves, inputs, plus, *own)
            else:
                own_halves = {name: leaves[name].half() for name in node.shapes}
                values[node] = apply(node, [values[s] for s in node.sources], own_halves, None)
        loss = loss_of(values[self._network.output], truth)
        gain = truth[..., 0].numel()  # which brings a mean's gradient into fp16's range
        gradients = torch.autograd.grad(loss * gain, list(leaves.values()))
        return loss.detach(), parted(joined(gradients) / gain, weights)


class _Through(torch.autograd.Function):
    """A chain. The kernels read the weights from `halves`, and `own` gets their gradients."""

    @staticmethod
    def forward(
        ctx: Any, chain: _Chain, halves: Tensors, inputs: Tensor, plus: Tensor | None, *own: Tensor
    ) -> Tensor:
        maps, exact = [inputs], dict(zip(chain.names, own, strict=True))
        for layer in chain.layers:
            weight, bias = halves[f"{layer.conv.name}.weight"], exact.get(f"{layer.conv.name}.bias")
            added = plus if layer is chain.layers[-1] else None
            maps.append(layer.forward(maps[-1], weight, bias, added))
        ctx.chain, ctx.halves = chain, halves
        ctx.save_for_backward(*maps)
        return maps[-1]

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        chain, (*maps, result) = ctx.chain, ctx.saved_tensors
        gradient = of_result = given[0].contiguous()
        if (slope := chain.layers[-1].conv.slope) is not None:
            gradient = torch.where(result > 0, gradient, gradient * slope)
        # Where the chain's own input is what is added, the kernel sums its two gradients.
        around = of_result if chain.plus is chain.source else None
        of_plus = of_result if chain.plus and around is None else None
        of_own: list[Tensor] = []
        steps = zip([None, *chain.layers], chain.layers, maps, strict=False)
        for before, layer, inputs in reversed(list(steps)):
            of_own[:0] = layer.weight_gradients(inputs, gradient)
            if not (before or ctx.needs_input_grad[2]):
                return None, None, None, of_plus, *of_own
            weight = ctx.halves[f"{layer.conv.name}.weight"]
            gradient = layer.backward(gradient, weight, inputs, before, None if before else around)
        return None, None, gradient, of_plus, *of_own


def _chains_of(network: Network) -> tuple[dict[Node, _Chain], set[Node]]:
    """Each chain by the node that it ends in, and the nodes inside chains."""
    chains: dict[Node, _Chain] = {}
    inside: set[Node] = set()
    for node in network.nodes:
        if isinstance(node, Conv):
            source = node.sources[0]
            before = network.fusable(source if source.shuffle_factor > 1 else node)
            if before:
                first, (*layers, _), _ = chains.pop(before)
                shift = node.taps if node.size == 1 and node.radius else ()
                layers += [Layer(before, source.shuffle_factor, shift), Layer(node)]
                chains[node] = _Chain(first, layers)
                inside |= {before, source}
            else:
                chains[node] = _Chain(source, [Layer(node)])
        elif isinstance(node, Add) and node is not network.output:  # which stays in fp32
            last = network.fusable(node)
            if last and last.slope is None:
                plus = next(source for source in node.sources if source is not last)
                chains[node] = chains.pop(last)._replace(plus=plus)
                inside.add(last)
    return chains, inside
