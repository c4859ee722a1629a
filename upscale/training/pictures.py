"""A folder of pictures to train on."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from upscale.images.folders import pictures_in
from upscale.images.read import read_rgb
from upscale.system.errors import UpscaleError

TILE = 192
MOST_HELD_OUT = 64
_HELD_OUT_SHARE = 0.05


class Pictures:
    """Reads each picture when it is reached. A bad file is reported once, and left out."""

    def __init__(self, folder: Path, paths: Iterable[Path], warn: Callable[[str], None]) -> None:
        self._folder, self._paths, self._warn = folder, list(paths), warn

    def __len__(self) -> int:
        return len(self._paths)

    def shuffle(self, seed: int) -> None:
        random.Random(seed).shuffle(self._paths)

    def __iter__(self) -> Iterator[NDArray[np.uint8]]:
        """Each as RGB, mirrored out to a whole tile if it is smaller."""
        for path in list(self._paths):
            try:
                pixels = read_rgb(path)
            except UpscaleError as error:
                self._paths.remove(path)
                self._warn(f"{error}; left out")
            else:
                missing = [(0, max(TILE - side, 0)) for side in pixels.shape[:2]]
                yield np.pad(pixels, [*missing, (0, 0)], "symmetric")
        if not self._paths:
            raise UpscaleError(f"no readable pictures in {self._folder}")


def split(
    folders: Sequence[Path], validation: Path | None, warn: Callable[[str], None]
) -> tuple[list[Pictures], Pictures]:
    """Each folder's pictures to train on, and those held out. The split is always the same."""
    found = [_in_fixed_disorder(folder) for folder in folders]
    if validation:
        held_out = list(pictures_in(validation, recursive=True))
    else:
        most = max(MOST_HELD_OUT // len(folders), 1)
        held_out = []
        for folder, paths in zip(folders, found, strict=True):
            if len(paths) < 2:
                raise UpscaleError(
                    f"{folder} needs two pictures or more, as some are held out; "
                    "add some, or give --validation"
                )
            wanted = min(max(round(len(paths) * _HELD_OUT_SHARE), 1), most)
            held_out += islice(filter(_is_readable, paths), wanted)
    unseen = {path.resolve() for path in held_out}
    training = [
        Pictures(folder, (path for path in paths if path.resolve() not in unseen), warn)
        for folder, paths in zip(folders, found, strict=True)
    ]
    return training, Pictures(validation or folders[0], held_out[:MOST_HELD_OUT], warn)


def _in_fixed_disorder(folder: Path) -> list[Path]:
    found = list(pictures_in(folder, recursive=True))
    return [found[index] for index in np.random.default_rng(0).permutation(len(found))]


def _is_readable(path: Path) -> bool:
    try:
        read_rgb(path)
    except UpscaleError:
        return False
    return True
