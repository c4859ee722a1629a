"""From what users give as `-m` to checkpoints: in the package, a file, the cache or the hub."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from upscale.errors import UpscaleError, UsageError, suggestion
from upscale.networks import Architecture
from upscale.weights.checkpoint import Checkpoint, blended, read_checkpoint
from upscale.weights.hub import SCHEME, HubFile, commit_of, fetch, parse_repository
from upscale.weights.manifest import (
    BUNDLED,
    FILE_NAME,
    Entry,
    Manifest,
    own_manifest,
    read_manifest,
    sha256_of,
)

PLAIN = ("bicubic", "nearest")
_DEFAULT_SCALE = 4


@dataclass(frozen=True)
class Variant:
    """A model at one of its own scales. Nothing is read or downloaded until `load`."""

    architecture: Architecture
    size: int
    faithful: Callable[[], Checkpoint]
    sharp: Callable[[], Checkpoint] | None = None
    entry: Entry | None = None

    @property
    def default_detail(self) -> float:
        return self.entry.sharp.default_detail if self.entry and self.entry.sharp else 0

    def load(self, detail: float | None = None) -> Checkpoint:
        detail = self.default_detail if detail is None else detail
        if not (self.sharp and detail):
            return self.faithful()
        return blended(self.faithful(), self.sharp(), detail)


@dataclass(frozen=True)
class Model:
    name: str
    source: str  # finds the same model again, from any working folder
    variants: dict[int, Variant] = field(default_factory=dict)  # none for plain interpolation

    @property
    def default_scale(self) -> int:
        return (
            _DEFAULT_SCALE
            if _DEFAULT_SCALE in self.variants
            else max(self.variants, default=_DEFAULT_SCALE)
        )

    def check_detail(self, detail: float | None) -> None:
        if detail is None:
            return
        if not 0 <= detail <= 1:
            raise UsageError(f"the detail must be from 0 to 1, not {detail:g}")
        if not any(variant.sharp for variant in self.variants.values()):
            raise UsageError(
                f"{self.name} has no sharp checkpoint to blend in, so no detail setting; "
                f"leave that out, or use {own_manifest().default}"
            )


def manifest_of(hub: str | None, refresh: bool = False) -> Manifest:
    """The package's manifest, or that of the repository `hub`, whose files lie beside it."""
    if not hub:
        return own_manifest()
    repository, _ = place = parse_repository(hub)
    path = fetch(HubFile(*place, FILE_NAME), refresh=refresh)
    manifest, commit = read_manifest(path), commit_of(path)
    entries = [
        e if e.repository else replace(e, repository=repository, revision=commit)
        for e in manifest.checkpoints
    ]
    return replace(manifest, checkpoints=entries)


def default_hub() -> str | None:
    return os.environ.get("UPSCALE_HUB") or None


def find_model(source: str | None, scale: float | None = None, hub: str | None = None) -> Model:
    """`scale` is needed only by files whose shapes fit both x2 and x3."""
    source = source or manifest_of(hub).default
    if source.lower() in PLAIN:
        return Model(source.lower(), source)
    if source.startswith(SCHEME):
        path = fetch(HubFile.parse(source))
        try:
            return _from_file(path, source, scale, shown=source)
        except UpscaleError as error:
            raise UpscaleError(f"{error}; if it has changed, `upscale pull` it") from error
    if Path(source).suffix.lower() in (".safetensors", ".pth", ".pt"):
        return _from_file(Path(source), os.path.abspath(source), scale)
    manifests = manifest_of(hub), own_manifest()
    for manifest in manifests:
        if entries := [
            entry for entry in manifest.checkpoints if entry.model.lower() == source.lower()
        ]:
            return Model(
                entries[0].model, source, {entry.scale: _from_entry(entry) for entry in entries}
            )
    if Path(source).is_file():
        raise UpscaleError(f"{source}: a checkpoint is a .safetensors or .pth file")
    names = dict.fromkeys([*(name for manifest in manifests for name in manifest.models), *PLAIN])
    stale = " (`upscale pull` renews the hub's list)" if hub else ""
    raise UsageError(f"no model is named '{source}'{stale}; {suggestion(source, names)}")


def locate(entry: Entry) -> Path:
    """The entry's file, checked by its SHA-256."""
    bundled = BUNDLED / Path(entry.file).name
    if bundled.is_file() and sha256_of(bundled) == entry.sha256:
        return bundled
    if entry.repository:
        return fetch(HubFile(entry.repository, entry.revision, entry.file), entry.sha256)
    problem = "damaged (wrong checksum)" if bundled.exists() else "missing"
    raise UpscaleError(f"{bundled}: the weights of {entry.model} are {problem}; reinstall upscale")


def _from_entry(entry: Entry) -> Variant:
    def load(entry: Entry) -> Checkpoint:
        checkpoint = read_checkpoint(locate(entry), entry.scale)
        if checkpoint.architecture != entry.architecture:
            raise UpscaleError(f"{entry.file}: it holds another network than its manifest says")
        return checkpoint

    faithful, *sharp = (cache(partial(load, file)) for file in entry.files)
    size = sum(file.size for file in entry.files)
    return Variant(entry.architecture, size, faithful, sharp[0] if sharp else None, entry)


def _from_file(path: Path, source: str, scale: float | None, shown: str | None = None) -> Model:
    checkpoint = read_checkpoint(path, int(scale) if scale in (2, 3) else None, shown)
    variant = Variant(checkpoint.architecture, path.stat().st_size, lambda: checkpoint)
    return Model(path.stem, source, {checkpoint.architecture.scale: variant})
