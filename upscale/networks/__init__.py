"""Each network, described once and without torch. Everything else is derived from that."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from upscale.networks import families
from upscale.networks.graph import Architecture, Network
from upscale.system.discovery import modules_of

_MODULES = modules_of(families)
FAMILIES: dict[str, type[Architecture]] = {m.FAMILY.family: m.FAMILY for m in _MODULES}
# At x4. `dataclasses.replace` gives their other scales.
PRESETS: dict[str, Architecture] = {
    name: size for module in _MODULES for name, size in getattr(module, "PRESETS", {}).items()
}

__all__ = ["FAMILIES", "PRESETS", "Architecture", "Network", "architecture_from", "record_of"]


def record_of(architecture: Architecture) -> dict[str, object]:
    """The form in which checkpoints and manifests store an architecture."""
    return {"family": architecture.family, **asdict(architecture)}


def architecture_from(record: Mapping[str, Any]) -> Architecture:
    fields = dict(record)
    return FAMILIES[fields.pop("family")](**fields)
