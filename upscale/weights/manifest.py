"""The list of named checkpoints: the package's own, or a hub repository's."""

import json
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from upscale.networks import Architecture, architecture_from, record_of
from upscale.system.errors import UpscaleError, explain
from upscale.system.files import atomic_file, sha256_of

FORMAT_VERSION = 2
FILE_NAME = "weights_manifest.json"
SCORED_ON = ("Set5", "Set14", "B100")
BUNDLED = Path(__file__).parent / "bundled"


@dataclass(frozen=True)
class Sharp:
    """A second checkpoint of the same network, towards which `--detail` moves the weights."""

    file: str
    sha256: str
    size: int
    default_detail: float


@dataclass(frozen=True)
class Entry:
    model: str
    file: str
    sha256: str
    size: int
    architecture: Architecture
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    repository: str | None = None  # where to download a file that is not in the package
    revision: str | None = None
    sharp: Sharp | None = None

    @property
    def scale(self) -> int:
        return self.architecture.scale

    @property
    def files(self) -> list["Entry"]:
        """An entry for each file: its own, and then the sharp one's."""
        if not (sharp := self.sharp):
            return [self]
        return [self, replace(self, file=sharp.file, sha256=sharp.sha256, size=sharp.size)]


@dataclass(frozen=True)
class Manifest:
    default: str
    checkpoints: list[Entry]

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(entry.model for entry in self.checkpoints))

    def to_json(self) -> bytes:
        rows = [
            {"model": entry.model, "scale": entry.scale}
            | {key: value for key, value in asdict(entry).items() if value is not None}
            | {"architecture": record_of(entry.architecture)}
            for entry in self.checkpoints
        ]
        record = {"version": FORMAT_VERSION, **asdict(self), "checkpoints": rows}
        return f"{json.dumps(record, indent=2)}\n".encode()

    def write(self, path: Path) -> None:
        with atomic_file(path) as file:
            file.write(self.to_json())


def entry_for(model: str, path: Path, architecture: Architecture) -> Entry:
    file = f"{model}-x{architecture.scale}.safetensors"
    return Entry(model, file, sha256_of(path), path.stat().st_size, architecture)


def read_manifest(path: Path) -> Manifest:
    try:
        record = json.loads(path.read_bytes())
        if record["version"] > FORMAT_VERSION:
            raise UpscaleError(f"{path}: written by a newer upscale; upgrade to open it")
        entries = []
        for row in record["checkpoints"]:
            del row["scale"]  # for people; the architecture has it too
            row["architecture"] = architecture_from(row["architecture"])
            row["scores"] = {
                name: {metric: float(score[metric]) for metric in ("psnr", "ssim")}
                for name, score in dict(row.get("scores", {})).items()
            }
            if "sharp" in row:
                row["sharp"] = Sharp(**row["sharp"])
                if not 0 <= row["sharp"].default_detail <= 1:
                    raise ValueError("a default detail is outside 0..1")
            # A model's name becomes part of the results' file names.
            if any(sign in row["model"] for sign in "/\\"):
                raise ValueError(f"the model name {row['model']} holds a slash")
            entries.append(Entry(**row))
        if not entries:
            raise ValueError("it lists no checkpoint")
        return Manifest(record["default"], entries)
    except (ValueError, KeyError, TypeError) as error:
        raise UpscaleError(f"{path}: not a valid weights manifest ({explain(error)})") from error


@cache
def own_manifest() -> Manifest:
    """The build copies the manifest into the package; a checkout has it at the top."""
    packaged = Path(__file__).with_name(FILE_NAME)
    return read_manifest(packaged if packaged.exists() else Path(__file__).parents[2] / FILE_NAME)
