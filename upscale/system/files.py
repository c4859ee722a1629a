"""Writing a file so that its name never holds a part of it, and knowing a file again."""

import contextlib
import errno
import hashlib
import io
import os
import platform
import zlib
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

_PREFIX = f".upscale-{zlib.crc32(platform.node().encode()):08x}-"  # then the process, then chance
# The process that a thread writes for, as the start of a temporary name. By default, this one.
owner = ContextVar("owner", default="")


def temporary_name(folder: Path) -> Path:
    """Not tempfile: its files are private, and on Windows it retries a locked folder for hours."""
    return folder / f"{owner.get() or own_name()}{os.urandom(6).hex()}.part"


def own_name() -> str:
    return f"{_PREFIX}{os.getpid()}-"


class _Guarded(io.BufferedRandom):
    """Given the descriptor, Pillow writes to it directly, and misses a write that falls short."""

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """Every write to it is either whole or an error."""
    with path.open("x+b", buffering=0) as raw, _Guarded(raw) as file:
        yield file


@contextlib.contextmanager
def atomic_file(path: Path, replace: bool = True) -> Iterator[BinaryIO]:
    with atomic_path(path, replace) as temporary, new_file(temporary) as file:
        yield file


@contextlib.contextmanager
def atomic_path(path: Path, replace: bool = True) -> Iterator[Path]:
    """A hidden name beside `path` to write to, which is renamed once the block has succeeded."""
    temporary = temporary_name(path.parent)
    try:
        yield temporary
        with temporary.open("r+b") as file:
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


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remove_abandoned(folder: Path) -> None:
    """Delete the temporary files of killed runs, and leave those of live ones."""
    for path in folder.glob(f"{_PREFIX}*.part"):
        import psutil

        process = path.name.removeprefix(_PREFIX).partition("-")[0]
        if process.isdigit() and not psutil.pid_exists(int(process)):
            with contextlib.suppress(OSError):
                path.unlink()


def remove_own(folder: Path) -> None:
    for path in folder.glob(f"{own_name()}*.part"):
        path.unlink(missing_ok=True)
