"""A tied SCNet for the rivals, with its blocks rewritten to take half the multiply-adds.

Each map is held as the sum and the difference of the channels that a half turn exchanges. Grouped
convolutions, and the four parts that upscale's engine uses, both ran slower than this in OpenVINO.
"""

from dataclasses import replace

import numpy as np

from upscale.networks.onnx_export import Graph
from upscale.networks.operations import Tap
from upscale.networks.symmetry import free_orbits


def halved_onnx(network, weights):
    first, *convs = network.convs
    body = [conv for conv in convs if conv.name.startswith("body.")]
    orbits = free_orbits(network)[body[0]].rows
    near, far = np.sort(orbits[:, :2].ravel()), np.empty(first.channels, int)
    far[orbits] = np.roll(orbits, 2, axis=1)
    halves, head = (near, far[near]), convs[len(body)]
    order = np.concatenate(halves)
    graph = Graph(weights | {f"{head.name}.weight": weights[f"{head.name}.weight"][:, order]})

    def conv(x, weight, bias):
        return graph.op("Conv", x, graph.constant(weight), graph.constant(bias))

    def butterfly(a, b):
        return graph.op("Add", a, b), graph.op("Sub", a, b)

    def product(node, parts, gain):
        own, other = (weights[f"{node.name}.weight"][near][:, half] * gain for half in halves)
        bias = weights[f"{node.name}.bias"][near]
        return conv(parts[0], own + other, bias), conv(parts[1], own - other, 0 * bias)

    def shifted(node, x, half):
        steps = [next(tap[:2] for tap in node.taps if channel in tap.channels) for channel in half]
        taps = tuple(Tap(*step, range(index, index + 1)) for index, step in enumerate(steps))
        return graph.shift(replace(node, taps=taps), x, len(half))

    # The residual stream holds half the sums and differences.
    weight, bias = (weights[f"{first.name}.{kind}"] / 2 for kind in ("weight", "bias"))
    stream = butterfly(
        *(graph.activation(conv("input", weight[h], bias[h]), first.slope) for h in halves)
    )
    for one, two in zip(body[::2], body[1::2], strict=True):
        hidden = [graph.activation(x, one.slope) for x in butterfly(*product(one, stream, 1))]
        moved = [shifted(two, x, half) for x, half in zip(hidden, halves, strict=True)]
        changes = product(two, butterfly(*moved), 0.5)
        stream = [graph.op("Add", *pair) for pair in zip(stream, changes, strict=True)]
    return graph.model(network, {head.sources[0]: graph.op("Concat", *butterfly(*stream), axis=1)})
