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

    def wider(channels: int) -> int:
        return channels + 4 * (channels in odd)

    twins: dict[Node, Node] = {node: node for node in network.inputs}
    weights = dict(weights)
    for node in network.nodes:
        sources = tuple(twins[source] for source in node.sources)
        twin = replace(node, sources=sources, channels=wider(node.channels))
        if isinstance(twin, Conv) and _can_widen(node):
            taps = tuple(tap._replace(channels=range(sources[0].channels)) for tap in twin.taps)
            twin = replace(twin, taps=taps)
            for name, shape in node.shapes.items():
                for axis, size in enumerate(shape[:2]):
                    if size in odd:
                        ends = np.arange(1, 5) * size // 4
                        weights[name] = np.insert(weights[name], ends, 0, axis)
        twins[node] = twin
    given = next((node for node in network.inputs if node.sources), None)
    return Network(twins[network.output], given), weights


def _can_widen(node: Node) -> bool:
    if isinstance(node, Conv):
        return len(node.taps[0].channels) == node.sources[0].channels and not node.slopes
    return isinstance(node, Add | Multiply)
