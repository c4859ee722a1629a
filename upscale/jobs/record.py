"""What made each output, so that `--resume` knows its own work.

A record is a line of JSON for each result. Lines are only ever added, and before the result gets
its name, so neither a kill nor a second run can leave a result of ours without one.
"""

import contextlib
import hashlib
import json
import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import platformdirs

from upscale.system.errors import UpscaleError

FORMAT_VERSION = 1
FILE_NAME = ".upscale-record"


class Made(NamedTuple):
    name: str  # of the output
    result: str  # SHA-256, as is the next
    source: str
    options: dict[str, object]


def add(folder: Path, made: Made, in_folder: bool) -> None:
    """A folder's record lies in it, and moves with it. Single files get nothing beside them."""
    # The break comes first, in case a full disk has cut the line before.
    line = f"\n{json.dumps({'version': FORMAT_VERSION, **made._asdict()})}".encode()
    if in_folder:
        _append(folder / FILE_NAME, line)
        return
    with contextlib.suppress(OSError):  # a read-only home must not cost the picture
        _private_place(folder).parent.mkdir(0o700, parents=True, exist_ok=True)
        _append(_private_place(folder), line)


def read(folder: Path) -> dict[str, list[Made]]:
    """All that we have made in a folder, by name."""
    found = defaultdict(list)
    for path in (folder / FILE_NAME, _private_place(folder)):
        for line in path.read_bytes().splitlines() if os.path.isfile(path) else ():
            with contextlib.suppress(ValueError, KeyError, TypeError):  # a cut line
                fields = dict(json.loads(line))
                if fields.pop("version") > FORMAT_VERSION:
                    raise UpscaleError(f"{path}: written by a newer upscale; upgrade to resume")
                found[fields["name"]].append(Made(**fields))
    return dict(found)


def _private_place(folder: Path) -> Path:
    key = hashlib.sha256(os.fsencode(os.path.realpath(folder))).hexdigest()[:32]
    return platformdirs.user_state_path("upscale") / "records" / key


def _append(path: Path, line: bytes) -> None:
    with path.open("ab") as file:
        with contextlib.suppress(AttributeError, OSError):  # where there are no locks
            os.lockf(file.fileno(), os.F_LOCK, 0)  # on NFS, appending alone is not atomic
        file.write(line)
