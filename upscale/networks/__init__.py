"""Each network, described once and without torch. Everything else is derived from that."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from upscale.networks.graph import Architecture, Network
from upscale.networks.scffn import SCFFN
from upscale.networks.scnet import SCNet

_FAMILIES: dict[str, type[Architecture]] = {kind.family: kind for kind in (SCNet, SCFFN)}

# The published sizes. `dataclasses.replace` gives their other scales.
PRESETS: dict[str, Architecture] = {
    "scnet-t": SCNet(4, channels=64, blocks=16),
    "scnet-b": SCNet(4, channels=64, blocks=64),
    "scnet-l": SCNet(4, channels=128, blocks=32),
    "scffn": SCFFN(4),
}

__all__ = ["PRESETS", "SCFFN", "Architecture", "Network", "SCNet", "architecture_from", "record_of"]


def record_of(architecture: Architecture) -> dict[str, object]:
    """The form in which checkpoints and manifests store an architecture."""
    return {"family": architecture.family, **asdict(architecture)}


def architecture_from(record: Mapping[str, Any]) -> Architecture:
    fields = dict(record)
    return _FAMILIES[fields.pop("family")](**fields)
