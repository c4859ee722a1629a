"""Writing a file so that its name never holds a part of it."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Write under a hidden name beside `path`, and rename once the block has succeeded."""
    # Not tempfile: its files are private, and results should get the user's ordinary permissions.
    temporary = path.with_name(f".upscale-{secrets.token_hex(8)}.part")
    try:
        with temporary.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
