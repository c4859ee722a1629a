"""Finding the pictures in a folder."""

import os
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from upscale.images.formats import PICTURE_EXTENSIONS

_RAW_EXTENSIONS = {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2"}


def pictures_in(folder: Path, recursive: bool) -> Iterator[Path]:
    return files_in(folder, PICTURE_EXTENSIONS, recursive, Counter())


def files_in(
    folder: Path,
    extensions: Collection[str],
    recursive: bool,
    passed_over: Counter[str],
    outputs: Collection[str] = (),
) -> Iterator[Path]:
    """In order of name. `outputs` are the real paths of folders to leave alone."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            passed_over["hidden"] += 1
        elif not os.path.isdir(path):  # which never raises, so a bad entry fails alone
            if path.suffix.lower() in extensions:
                yield path
            elif path.suffix.lower() in _RAW_EXTENSIONS:
                passed_over["camera RAW (develop it first)"] += 1
            else:
                passed_over["without a picture's extension"] += 1
        elif os.path.realpath(path) in outputs:
            passed_over["output folder"] += 1
        elif not recursive:
            passed_over["subfolder (use -r)"] += 1
        elif path.is_symlink():
            passed_over["link to a folder"] += 1  # it may lead round in a circle
        elif not os.access(path, os.R_OK | os.X_OK):
            passed_over["unreadable folder"] += 1
        else:
            yield from files_in(path, extensions, recursive, passed_over, outputs)
