"""Uploads checkpoints to a hub repository, with their manifest and a model card."""

import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import huggingface_hub as hub

from upscale.system.errors import UpscaleError, UsageError
from upscale.weights.checkpoint import write_checkpoint
from upscale.weights.hub import (
    HubFile,
    NotFoundError,
    commit_of,
    fetch,
    hub_errors,
    parse_repository,
)
from upscale.weights.manifest import (
    FILE_NAME,
    Entry,
    Manifest,
    entry_for,
    own_manifest,
    read_manifest,
)
from upscale.weights.models import Stored, locate

Named = tuple[str, dict[int, Stored]]  # a model's name, and its weights by scale
_CARD = "README.md"
_CARD_MARK = "<!-- Written by `upscale push`. Delete this line to keep your own changes. -->"
_OWN_WEIGHTS = """
The checkpoints marked * come with upscale. Its maintainers trained them: they are not the weights
of the networks' authors. They are under CC BY-SA 4.0, and were trained on the Cloudinary Image
Dataset '22, CLIC 2025, CQ100 (Celebi and Pérez-Delgado, 2023), the gb82 image set, Unsplash
photographs, the Budgie and Lomiri wallpapers, illustrations by Kate Hazen, Pepper&Carrot by David
Revoy, and Openclipart. upscale's LICENSE-WEIGHTS has the full credits.
"""


def push(address: str, models: Sequence[Named], public: bool) -> tuple[Manifest, bool]:
    """Add the models to the repository in one commit. What it holds already stays listed.

    Return its manifest, and whether it is public: one that exists stays as it is.
    """
    repository, revision = parse_repository(address)
    api = hub.HfApi()
    with tempfile.TemporaryDirectory() as folder:
        entries, paths = _gathered(models, Path(folder))
        with hub_errors(repository):
            api.create_repo(repository, private=not public, exist_ok=True)
            public = not api.model_info(repository).private
        earlier = _existing(HubFile(repository, revision, FILE_NAME))
        manifest = _merged(read_manifest(earlier) if earlier else None, entries)
        uploads: dict[str, bytes | Path] = dict(paths)
        uploads[FILE_NAME] = manifest.to_json()
        card = _existing(HubFile(repository, revision, _CARD))
        if not card or _CARD_MARK.encode() in card.read_bytes():
            uploads[_CARD] = _card(repository, manifest).encode()
        with hub_errors(repository):
            operations = [
                hub.CommitOperationAdd(name, content) for name, content in uploads.items()
            ]
            api.create_commit(
                repository,
                operations,
                commit_message="Add upscale checkpoints",
                revision=revision,
                # The hub refuses the commit if someone has pushed since the manifest was read.
                parent_commit=commit_of(earlier) if earlier else None,
            )
    with suppress(UpscaleError):  # or `--hub` would go on using the cached manifest
        _existing(HubFile(repository, revision, FILE_NAME))
    return manifest, public


def _gathered(models: Sequence[Named], folder: Path) -> tuple[list[Entry], dict[str, Path]]:
    """The manifest's entries, and where each of their files is now."""
    entries: dict[str, Entry] = {}
    paths: dict[str, Path] = {}
    for model, by_scale in models:
        for scale, stored in by_scale.items():
            if stored.entry:
                entry = replace(stored.entry, repository=None, revision=None)
                paths |= {own.file: locate(own) for own in stored.entry.files}
            else:
                # my-x2 and my-x4 become one model, with a name that is safe in a shell and a table.
                name = (
                    re.sub(r"[^\w.-]+", "-", re.sub(rf"[-_]x{scale}$", "", model)).strip("-.")
                    or "model"
                )
                path = folder / f"{len(entries)}-{name}.safetensors"
                write_checkpoint(path, stored.load())
                entry = entry_for(name, path, stored.architecture)
                paths[entry.file] = path
            if entries.setdefault(entry.file, entry) != entry:
                raise UsageError(f"two checkpoints would both be {entry.file}; rename one")
    return list(entries.values()), paths


def _existing(remote: HubFile) -> Path | None:
    try:
        return fetch(remote, refresh=True)
    except NotFoundError:
        return None


def _merged(earlier: Manifest | None, entries: list[Entry]) -> Manifest:
    by_key = {
        (entry.model, entry.scale): entry
        for entry in [*(earlier.checkpoints if earlier else []), *entries]
    }
    return Manifest(earlier.default if earlier else entries[0].model, list(by_key.values()))


def _card(repository: str, manifest: Manifest) -> str:
    ours = {entry.sha256 for entry in own_manifest().checkpoints}
    own = [entry.sha256 in ours for entry in manifest.checkpoints]
    rows = []
    for entry, is_ours in zip(manifest.checkpoints, own, strict=True):
        scores = ", ".join(f"{name} {score['psnr']:.2f}" for name, score in entry.scores.items())
        cells = (
            f"`{entry.model}`{'*' * is_ours}",
            f"x{entry.scale}",
            f"{entry.architecture.network.parameters:,}",
        )
        rows.append(f"| {' | '.join(cells)} | {scores or 'not measured'} |")
    licence = ["license: cc-by-sa-4.0"] if all(own) else []
    lines = [
        *(
            "---",
            *licence,
            "pipeline_tag: image-to-image",
            "tags: [super-resolution]",
            "---",
            _CARD_MARK,
            "",
        ),
        *(f"# {repository}", "", "Checkpoints for the `upscale` command:", ""),
        *(f"    upscale photo.png --hub {repository} -m {manifest.default}", ""),
        *("| Model | Scale | Parameters | PSNR on Y, dB |", "| --- | --- | --- | --- |", *rows),
        _OWN_WEIGHTS if any(own) else "",
    ]
    return "\n".join(lines)
