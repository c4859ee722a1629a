"""PyAV, imported only for a video, and its errors in our words."""

import errno
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

from upscale.images.format import DamagedError
from upscale.system.errors import extra_module
from upscale.video.containers import demuxer_for

_LOG_LOCK = threading.Lock()  # the log's level is the whole process's
_SKIPPING = "EBML number|ended prematurely|exceeds containing master|Invalid length"
_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS)


@cache
def av() -> Any:
    os.environ.setdefault("SVT_LOG", "0")  # the AV1 encoder prints past FFmpeg's log
    warnings.filterwarnings("ignore", "VideoStream.sample_aspect_ratio will")  # we set both
    return extra_module("av", "video", "a video")


def fraction(ratio: Any) -> Fraction:
    """0 for one that is not stated."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(0)


def url(path: Path) -> str:
    """FFmpeg would take a name with a colon for a network address."""
    return f"file:{path}"


@contextmanager
def reading(path: Path) -> Iterator[Any]:
    library = av()
    try:
        with library.open(url(path), format=demuxer_for(path)) as container:
            yield container
    except library.FFmpegError as error:
        raise DamagedError("it cannot be decoded") from error


@contextmanager
def writing(path: Path, muxer: str, options: dict[str, str] | None = None) -> Iterator[Any]:
    library = av()
    try:
        with library.open(url(path), "w", format=muxer, container_options=options) as container:
            yield container
    except library.FFmpegError as error:
        if error.errno in _OF_THE_DISK:
            raise OSError(error.errno, os.strerror(error.errno)) from error
        raise RuntimeError("FFmpeg refused the result") from error


def filtered(graph: Any, frame: Any) -> list[Any]:
    """What comes out of a filter graph once `frame` has gone in. None ends the stream."""
    graph.push(frame)
    done = []
    with suppress(BlockingIOError, EOFError):
        while True:
            done.append(graph.pull())
    return done


@contextmanager
def skipped_data() -> Iterator[list[str]]:
    """Matroska's demuxer skips what it cannot read, and tells only the log. The list fills last."""
    logging, errors = av().logging, list[str]()
    with _LOG_LOCK, logging.Capture() as lines:
        level = logging.get_level()
        logging.set_level(logging.ERROR)
        logging.set_skip_repeated(False)  # or the next file's error would go unseen
        try:
            yield errors
        finally:
            logging.set_level(level)
    errors += [text for _, _, text in lines if re.search(_SKIPPING, text)]
