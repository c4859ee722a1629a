"""Benchmark sets: by name, or any folder of ground-truth pictures."""

import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from upscale.images.folders import pictures_in
from upscale.images.formats import PICTURE_EXTENSIONS
from upscale.images.read import read_rgb
from upscale.system.errors import UpscaleError, UsageError, explain, suggestion
from upscale.weights.hub import HubFile, fetch


def _archive(name: str, revision: str | None = None) -> HubFile:
    return HubFile(f"eugenesiow/{name}", revision, f"data/{name}_HR.tar.gz", "dataset")


ARCHIVES = {
    "Set5": _archive("Set5", "bcb97ac28c8a5f9113825f8d163564e16513f3ed"),
    "Set14": _archive("Set14"),
    "B100": _archive("BSD100"),
    "Urban100": _archive("Urban100"),
    "Manga109": None,  # given out on application only
}
_SPELLINGS = {name.lower(): name for name in ARCHIVES} | {"bsd100": "B100"}


@dataclass(frozen=True)
class Dataset:
    name: str
    path: Path  # a folder or an archive
    standard: bool = False  # one of the named sets, so published figures apply

    def truths(self) -> Iterator[tuple[str, NDArray[np.uint8]]]:
        """Each picture's name, without its extension, and its pixels."""
        if not self.path.is_dir():
            return _archived(self.path)
        return ((path.stem, read_rgb(path)) for path in self._truth_paths())

    def count(self) -> int | None:
        return len(self._truth_paths()) if self.path.is_dir() else None

    def supplied_inputs(self, scale: int) -> Callable[[str], Path | None]:
        """From a picture's name to the set's own reduction, if it brings any at this scale."""
        folder = _child(self.path, "LR_bicubic", f"X{scale}") or _child(
            self.path, "LR", f"X{scale}"
        )
        if not folder:
            return lambda name: None
        by_stem = {path.stem.lower(): path for path in pictures_in(folder, recursive=False)}

        def input_for(name: str) -> Path:
            for suffix in (f"x{scale}", f"_x{scale}", ""):
                if path := by_stem.get(f"{name}{suffix}".lower()):
                    return path
            raise UpscaleError(
                f"{folder} has no input for {name}; add {name}x{scale}.png, or remove the folder"
            )

        return input_for

    def _truth_paths(self) -> list[Path]:
        folder = _child(self.path, "HR") or self.path
        if not (paths := list(pictures_in(folder, recursive=False))):
            raise UpscaleError(
                f"no pictures in {folder}; a data set holds them directly, or in HR/"
            )
        return paths


def find_dataset(word: str) -> Dataset:
    """A name is looked for under UPSCALE_DATASETS, in the working folder, then on the hub."""
    name = _SPELLINGS.get(word.lower())
    root = os.environ.get("UPSCALE_DATASETS")
    if not name and Path(word).is_dir():
        return Dataset(Path(word).resolve().name, Path(word))
    spellings = [s for s, meant in _SPELLINGS.items() if meant == name] or [word]
    places = [Path(root).expanduser()] if root else []
    for place, spelling in product([*places, Path()] if name else places, spellings):
        if folder := _child(place, spelling):
            return Dataset(name or folder.name, folder, standard=bool(name))
    if not name:
        raise UsageError(
            f"'{word}' is neither a folder nor a data set; {suggestion(word, ARCHIVES)}"
        )
    supply = f"put its pictures in $UPSCALE_DATASETS/{name}/HR, or give --dataset their folder"
    if not (archive := ARCHIVES[name]):
        raise UpscaleError(f"{name} is given out on application only; {supply}")
    try:
        return Dataset(name, fetch(archive), standard=True)
    except UpscaleError as error:
        raise UpscaleError(f"cannot download {name} ({error}); {supply}") from error


def _child(folder: Path, *names: str) -> Path | None:
    """A folder below this one, in any letter case."""
    for name in names:
        matches = [
            path for path in folder.glob("*") if path.name.lower() == name.lower() and path.is_dir()
        ]
        if not matches:
            return None
        folder = matches[0]
    return folder


def _archived(path: Path) -> Iterator[tuple[str, NDArray[np.uint8]]]:
    """Nothing is extracted to the archive's own paths: each picture passes through one file."""
    try:
        with tarfile.open(path) as archive, tempfile.TemporaryDirectory() as folder:
            picture = Path(folder, "picture")
            for member in archive:
                name = PurePosixPath(member.name)
                wanted = name.suffix.lower() in PICTURE_EXTENSIONS and not name.name.startswith(".")
                if member.isfile() and wanted and (content := archive.extractfile(member)):
                    with picture.open("wb") as file:
                        shutil.copyfileobj(content, file)
                    yield name.stem, read_rgb(picture)
    except (tarfile.TarError, EOFError, zlib.error, UpscaleError) as error:
        path.resolve().unlink()
        raise UpscaleError(
            f"{path.name}: damaged, so it was deleted; run again to download it ({explain(error)})"
        ) from error
