"""Each network, described once and without torch. Everything else is derived from that."""

from upscale.networks.graph import Architecture, Network
from upscale.networks.scffn import SCFFN
from upscale.networks.scnet import SCNet

FAMILIES: dict[str, type[Architecture]] = {kind.family: kind for kind in (SCNet, SCFFN)}

# The published sizes. `dataclasses.replace` gives their other scales.
PRESETS: dict[str, Architecture] = {
    "scnet-t": SCNet(4, channels=64, blocks=16),
    "scnet-b": SCNet(4, channels=64, blocks=64),
    "scnet-l": SCNet(4, channels=128, blocks=32),
    "scffn": SCFFN(4),
}

__all__ = ["FAMILIES", "PRESETS", "SCFFN", "Architecture", "Network", "SCNet"]
