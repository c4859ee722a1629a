"""Where a model is: in the package, a file, the cache or the hub. And our own networks' weights."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from upscale.networks import Architecture
from upscale.system.errors import UpscaleError, UsageError, suggestion
from upscale.system.files import sha256_of
from upscale.weights.checkpoint import SUFFIXES, Checkpoint, blended, checkpoint_in, read_checkpoint
from upscale.weights.hub import SCHEME, HubFile, commit_of, fetch, parse_repository
from upscale.weights.manifest import (
    BUNDLED,
    FILE_NAME,
    Entry,
    Manifest,
    own_manifest,
    read_manifest,
)

INTERPOLATIONS = ("bicubic", "nearest")
_DEFAULT_SCALE = 4


@dataclass(frozen=True)
class Stored:
    """The weights of a network at one scale. Nothing is read or downloaded until `load`."""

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
class Located:
    """Either one file, or the checkpoints that a manifest lists, by their scale."""

    name: str
    source: str  # finds the same model again, from any working folder
    path: Path | None = None
    listed: dict[int, Stored] = field(default_factory=dict)
    shown: str = ""  # what errors call the file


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


def default_scale(scales: Collection[int]) -> int:
    return _DEFAULT_SCALE if _DEFAULT_SCALE in scales else max(scales, default=_DEFAULT_SCALE)


def locate_model(source: str | None, hub: str | None = None) -> Located:
    source = source or manifest_of(hub).default
    if source.startswith(SCHEME):
        path = fetch(HubFile.parse(source))
        return Located(path.stem, source, path, shown=source)
    path = Path(os.path.abspath(source))
    as_file = Located(path.stem, str(path), path, shown=source)
    if path.suffix.lower() in (*SUFFIXES, ".onnx"):
        return as_file
    manifests = manifest_of(hub), own_manifest()
    for manifest in manifests:
        if entries := [e for e in manifest.checkpoints if e.model.lower() == source.lower()]:
            return Located(entries[0].model, source, listed={e.scale: _listed(e) for e in entries})
    if os.path.isfile(path):
        return as_file
    names = [*(name for manifest in manifests for name in manifest.models), *INTERPOLATIONS]
    stale = " (`upscale pull` renews the hub's list)" if hub else ""
    raise UsageError(
        f"no model is named '{source}'{stale}; {suggestion(source, dict.fromkeys(names))}"
    )


@contextmanager
def errors_naming(model: Located) -> Iterator[None]:
    try:
        if not (model.path and os.path.isfile(model.path)):
            raise UpscaleError("no such checkpoint file")
        yield
    except UpscaleError as error:
        advice = "; if it has changed, `upscale pull` it" if model.source.startswith(SCHEME) else ""
        raise UpscaleError(f"{model.shown}: {error}{advice}") from error


def stored_in(path: Path, scale: float | None) -> Stored:
    checkpoint = checkpoint_in(path, int(scale) if scale in (2, 3) else None)
    return Stored(checkpoint.architecture, path.stat().st_size, lambda: checkpoint)


def locate(entry: Entry) -> Path:
    """The entry's file, checked by its SHA-256."""
    bundled = BUNDLED / Path(entry.file).name
    if bundled.is_file() and sha256_of(bundled) == entry.sha256:
        return bundled
    if entry.repository:
        return fetch(HubFile(entry.repository, entry.revision, entry.file), entry.sha256)
    problem = "damaged (wrong checksum)" if bundled.exists() else "missing"
    raise UpscaleError(f"{bundled}: the weights of {entry.model} are {problem}; reinstall upscale")


def _listed(entry: Entry) -> Stored:
    def load(entry: Entry) -> Checkpoint:
        checkpoint = read_checkpoint(locate(entry), entry.scale)
        if checkpoint.architecture != entry.architecture:
            raise UpscaleError(f"{entry.file}: it holds another network than its manifest says")
        return checkpoint

    faithful, *sharp = (cache(partial(load, file)) for file in entry.files)
    size = sum(file.size for file in entry.files)
    return Stored(entry.architecture, size, faithful, sharp[0] if sharp else None, entry)
