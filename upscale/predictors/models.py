"""From what users give as `-m` to a model, of whichever kind."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from upscale import predictors
from upscale.predictors.base import Variant
from upscale.predictors.graph import variant_of
from upscale.system.discovery import modules_of
from upscale.system.errors import UpscaleError, UsageError
from upscale.system.files import sha256_of
from upscale.weights.manifest import own_manifest
from upscale.weights.models import (
    INTERPOLATIONS,
    Stored,
    default_scale,
    errors_naming,
    locate_model,
)


@dataclass(frozen=True, eq=False)
class Model:
    """A pickled one is opened again where it arrives."""

    name: str
    source: str  # finds the same model again, from any working folder
    hub: str | None = None
    variants: dict[int, Variant] = field(default_factory=dict)  # none for plain interpolation
    path: Path | None = None  # if it is one file

    def __reduce__(self) -> tuple[Any, ...]:
        return open_model, (self.source, self.default_scale, self.hub)

    @property
    def default_scale(self) -> int:
        return default_scale(self.variants)

    @cached_property
    def fingerprint(self) -> list[str]:
        """It changes with the weights, whatever their name."""
        if self.path:
            return [sha256_of(self.path)]
        entries = [variant.stored.entry for variant in self.variants.values() if variant.stored]
        return [file.sha256 for entry in entries if entry for file in entry.files]

    @property
    def has_detail(self) -> bool:
        return any(variant.has_detail for variant in self.variants.values())

    def stored(self, purpose: str) -> dict[int, Stored]:
        """Its weights by scale, for what only a network of our own graph can do."""
        found = {scale: one.stored for scale, one in self.variants.items() if one.stored}
        if not found:
            raise UsageError(
                f"{self.name} has no weights to {purpose}: "
                "that takes an SCNet, an SCFFN or a compact network"
            )
        return found

    def check_detail(self, detail: float | None) -> None:
        if detail is None:
            return
        if not 0 <= detail <= 1:
            raise UsageError(f"the detail must be from 0 to 1, not {detail:g}")
        if not self.has_detail:
            raise UsageError(
                f"{self.name} has no sharp checkpoint to blend in, so no detail setting; "
                f"leave that out, or use {own_manifest().default}"
            )


def open_model(source: str | None, scale: float | None = None, hub: str | None = None) -> Model:
    """`scale` is needed only by files whose shapes fit both x2 and x3."""
    if source and source.lower() in INTERPOLATIONS:
        return Model(source.lower(), source)
    found = locate_model(source, hub)
    if not found.path:
        variants = {own: variant_of(stored) for own, stored in found.listed.items()}
        return Model(found.name, found.source, hub, variants)
    with errors_naming(found):
        variant = _variant_in(found.path, scale)
    return Model(found.name, found.source, hub, {variant.contract.scale: variant}, found.path)


def _variant_in(path: Path, scale: float | None) -> Variant:
    kinds = [module for module in modules_of(predictors) if hasattr(module, "open_file")]
    for kind in sorted(kinds, key=lambda module: getattr(module, "LAST_RESORT", False)):
        variant: Variant | None = kind.open_file(path, scale)
        if variant:
            return variant
    raise UpscaleError("a model is a .safetensors, .pth or .onnx file")
