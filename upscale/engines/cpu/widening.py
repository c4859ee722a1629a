"""Gives a tied map of 20 channels 24, so that its orbits can share lanes two by two."""

from dataclasses import replace

import numpy as np

from upscale.networks import Network
from upscale.networks.operations import Add, Conv, Multiply, Node, Weights


def with_even_orbits(network: Network, weights: Weights) -> tuple[Network, Weights]:
    """The same function. Each quarter of such a map gets a last channel that is always zero."""
    odd = {node.channels for node in network.nodes if node.channels % 8 == 4}
    odd -= {node.channels for node in (*network.inputs, network.output)}
    for node in network.nodes:
        if not _can_widen(node):
            odd -= {other.channels for other in (node, *node.sources)}
    if not odd:
        return network, weights

    readers = {conv.name for conv in network.convs if conv.sources[0].channels in odd}

    def widened(node: Node) -> Node:
        if isinstance(node, Conv) and node.name in readers:
            channels = range(node.sources[0].channels)
            node = replace(node, taps=tuple(tap._replace(channels=channels) for tap in node.taps))
        return replace(node, channels=node.channels + 4 * (node.channels in odd))

    wider, weights = network.rebuilt(widened), dict(weights)
    for name, shape in network.shapes.items():
        for axis, (size, new_size) in enumerate(zip(shape, wider.shapes[name], strict=True)):
            if new_size != size:
                weights[name] = np.insert(weights[name], np.arange(1, 5) * size // 4, 0, axis)
    return wider, weights


def _can_widen(node: Node) -> bool:
    if isinstance(node, Conv):
        return len(node.taps[0].channels) == node.sources[0].channels and not node.slopes
    return isinstance(node, Add | Multiply)
