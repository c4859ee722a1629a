"""The weights that a run starts from: fresh, or carried over from another checkpoint."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from upscale.networks import Architecture, Network
from upscale.networks.families.scnet import SHIFTS, SCNet
from upscale.networks.operations import MEAN_LEVEL, Add, Conv, Image, Weights
from upscale.networks.symmetry import TRANSPOSITION, Indices, is_tied, moved_places
from upscale.system.errors import UsageError
from upscale.weights.checkpoint import Checkpoint


def uncentred_layers(network: Network) -> list[str]:
    """Layers that read the raw picture. Their bias also stands for centring it."""
    return [conv.name for conv in network.convs if isinstance(conv.sources[0], Image)]


def block_weights(network: Network) -> list[str]:
    """The hidden weights before the head, which every scale of a network has alike."""
    last_join = [node for node in network.nodes if isinstance(node, Add) and node.scale == 1][-1]
    return [f"{conv.name}.weight" for conv in Network(last_join).convs[1:]]


def fresh_weights(network: Network, seed: int) -> Weights:
    """He initialisation. The sub-pixels of a pixel shuffle start equal, so no pattern shows."""
    random = np.random.default_rng(seed)
    weights = {name: np.zeros(shape, np.float32) for name, shape in network.shapes.items()}
    factors = _shuffle_factors(network)
    for conv in network.convs:
        weight, copies = weights[f"{conv.name}.weight"], factors.get(conv.name, 1) ** 2
        deviation = conv.init_gain * math.sqrt(2 / weight[0].size)
        distinct = random.normal(0, deviation, (len(weight) // copies, *weight.shape[1:]))
        weight[:] = distinct.repeat(copies, axis=0)
    for name in uncentred_layers(network):
        weights[f"{name}.bias"] -= MEAN_LEVEL * weights[f"{name}.weight"].sum((1, 2, 3))
    return weights


def carried_over(start: Checkpoint, target: Architecture, seed: int) -> Weights:
    """Weights for `target` that keep all they can of `start`.

    At the same scale, head and shift, the result computes the same function as `start`.
    """
    source = start.architecture
    if source.family != target.family:
        raise UsageError(
            f"an {source.family} checkpoint cannot start an {target.family}; change -m"
        )
    if isinstance(source, SCNet) and isinstance(target, SCNet):
        start = _grown(source, start.weights, target, seed)
    if start.architecture == target:
        return start.weights
    network = target.network
    weights = fresh_weights(network, seed)
    old_factors, new_factors = (
        _shuffle_factors(start.architecture.network),
        _shuffle_factors(network),
    )
    # Under a new head the old last layer would only add noise, so it starts afresh. A direct
    # head's last layer makes the sub-pixels themselves, and those can be resampled.
    last = network.convs[-1].name
    for name, old in start.weights.items():
        layer = name.rpartition(".")[0]
        if name in weights and (layer != last or layer in new_factors):
            shuffled = layer in new_factors
            weights[name] = (
                _resampled(old, old_factors[layer], new_factors[layer]) if shuffled else old
            )
    return weights


def stays_tied(start: Checkpoint | None, target: Architecture) -> bool:
    """Whether what carries over is tied. Another shift ties other channels together."""
    if not start:
        return True
    same_shift = getattr(start.architecture, "shift", None) == getattr(target, "shift", None)
    return same_shift and is_tied(start.architecture.network, start.weights)


def _grown(source: SCNet, old_weights: Weights, target: SCNet, seed: int) -> Checkpoint:
    """`source` with the width and depth of `target`, computing the same function."""
    if target.channels < source.channels or target.blocks < source.blocks:
        raise UsageError(
            f"a checkpoint of {source.channels} channels and {source.blocks} blocks can start only "
            "an SCNet that is at least as wide and deep; change -m"
        )
    groups = len(SHIFTS[source.shift])
    if target.channels % groups:
        raise UsageError(
            f"a checkpoint with {source.shift} can grow only to a multiple of {groups} channels"
        )
    grown = replace(source, channels=target.channels, blocks=target.blocks)
    network = grown.network
    weights = fresh_weights(network, seed)
    for block in range(grown.blocks):
        weights[f"body.{block}.conv2.weight"][:] = 0
    # Each old channel stays in its own shift group.
    kept = np.arange(grown.channels).reshape(groups, -1)[:, : source.channels // groups].ravel()
    for name, old in old_weights.items():
        parts = name.split(".")
        if parts[0] == "body":
            parts[1] = str(int(parts[1]) * grown.blocks // source.blocks)
        new = weights[".".join(parts)]
        rows = _places(len(old), len(new), kept, grown.channels)
        if old.ndim == 1:
            new[rows] = old
        else:
            new[rows] = 0  # new channels feed the old ones through zeros
            new[np.ix_(rows, _places(old.shape[1], new.shape[1], kept, grown.channels))] = old
    return Checkpoint(grown, weights)


def with_twin(start: Checkpoint) -> Checkpoint:
    """An SCNet twice as wide: the mean of `start` and of itself on the transposed picture."""
    source = start.architecture
    assert isinstance(source, SCNet)
    wide, last = replace(source, channels=2 * source.channels), source.network.convs[-1].name
    halves = np.arange(wide.channels).reshape(len(SHIFTS[source.shift]), 2, -1).swapaxes(0, 1)
    weights = {name: np.zeros(shape, np.float32) for name, shape in wide.network.shapes.items()}
    for name, moved in moved_places(source.network, TRANSPOSITION).items():
        old, new = start.weights[name], weights[name]
        for half, tensor in zip(halves, (old, old.take(moved)), strict=True):
            sides = zip(old.shape[:2], new.shape[:2], strict=True)
            places = np.ix_(*(_places(*counts, half.ravel(), wide.channels) for counts in sides))
            new[places] += tensor / 2 if name.startswith(last) else tensor
    return Checkpoint(wide, weights)


def _places(old_count: int, new_count: int, kept: Indices, width: int) -> Indices:
    """Where a tensor's old rows or columns go, when its old channels go to `kept`."""
    if old_count == new_count:
        return np.arange(old_count)
    return np.arange(new_count).reshape(width, -1)[kept].ravel()


def _resampled(tensor: NDArray[np.float32], old: int, new: int) -> NDArray[np.float32]:
    """A pixel-shuffle layer's tensor for another factor, interpolated between its sub-pixels."""
    at, known = (np.arange(new) + 0.5) / new, (np.arange(old) + 0.5) / old
    blend = np.array([np.interp(at, known, unit) for unit in np.eye(old)], np.float32)
    grid = tensor.reshape(-1, old, old, tensor[0].size)
    resampled: NDArray[np.float32] = np.einsum("cijk,iy,jx->cyxk", grid, blend, blend)
    return resampled.reshape(-1, *tensor.shape[1:])


def _shuffle_factors(network: Network) -> dict[str, int]:
    return {
        node.sources[0].name: node.shuffle_factor
        for node in network.nodes
        if node.shuffle_factor > 1 and isinstance(node.sources[0], Conv)
    }
