"""What a disk makes of a name. Each answer comes from asking that disk."""

import errno
import os
import unicodedata
from pathlib import Path

from upscale.system.errors import UpscaleError
from upscale.system.files import temporary_name


def real_place(path: Path) -> Path:
    """The same for every way to spell one name in one folder."""
    return Path(os.path.realpath(path.parent), path.name)


def folded(path: Path) -> str:
    """The same for all the names that some disk takes for one, such as A.png and a.png."""
    return unicodedata.normalize("NFC", str(path)).casefold()


def nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))


def are_one_name(first: Path, second: Path) -> bool:
    """For two real places that fold alike, and need not exist."""
    for ours, theirs in zip([first, *first.parents], [second, *second.parents], strict=True):
        if ours.name != theirs.name and not _are_one_entry(ours, theirs.name):
            return False
    return True


def check_length(path: Path) -> None:
    folder = nearest_existing(path.parent)
    longest = max(path.parts, key=lambda part: len(os.fsencode(part)))
    for probe in (path, folder / longest):
        try:
            os.lstat(probe)
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise UpscaleError(
                    "the result's name would be too long for its disk; give --out a shorter one"
                ) from None


def _are_one_entry(path: Path, other_name: str) -> bool:
    scratch = temporary_name(nearest_existing(path.parent))
    scratch.mkdir()
    try:
        (scratch / path.name).touch()
        return os.path.lexists(scratch / other_name)
    finally:
        (scratch / path.name).unlink(missing_ok=True)
        scratch.rmdir()
