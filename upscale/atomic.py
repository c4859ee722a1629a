"""Writing a file so that its name never holds a part of it."""

import contextlib
import errno
import os
import platform
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_PREFIX = f".upscale-{zlib.crc32(platform.node().encode()):08x}-"  # then the process, then chance


def temporary_name(folder: Path) -> Path:
    """Not tempfile: its files are private, and on Windows it retries a locked folder for hours."""
    return folder / f"{_PREFIX}{os.getpid()}-{os.urandom(6).hex()}.part"


@contextlib.contextmanager
def atomic_file(path: Path, replace: bool = True) -> Iterator[BinaryIO]:
    """Write under a hidden name beside `path`, and rename once the block has succeeded."""
    temporary = temporary_name(path.parent)
    try:
        with temporary.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if replace:
            temporary.replace(path)
        else:
            _rename_if_free(temporary, path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            error.filename = str(path)  # the name that the user knows
        raise
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def _rename_if_free(temporary: Path, path: Path) -> None:
    try:
        os.link(temporary, path)  # unlike a rename, it fails if the name is taken
    except OSError:
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, "something else made this file meanwhile") from None
        temporary.replace(path)  # a memory card's FAT has no links


def remove_abandoned(folder: Path) -> None:
    """Delete the temporary files of killed runs, and leave those of live ones."""
    for path in folder.glob(f"{_PREFIX}*.part"):
        import psutil

        process = path.name.removeprefix(_PREFIX).partition("-")[0]
        if process.isdigit() and not psutil.pid_exists(int(process)):
            with contextlib.suppress(OSError):
                path.unlink()
