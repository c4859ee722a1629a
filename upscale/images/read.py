"""Describing and decoding a picture file, by its content and not by its name.

Errors give the cause and the way out, and leave naming the file to the caller.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from upscale.images.colour import to_srgb
from upscale.images.description import Description, Frame
from upscale.images.format import DamagedError
from upscale.images.formats import format_of
from upscale.images.pixels import Size, as_colour, as_type, check_float_range, on_white
from upscale.system.errors import UpscaleError
from upscale.system.resources import DEFAULT_MEGAPIXELS

NO_LIMIT = 1e12  # megapixels
_HEAD_BYTES = 512
_ROUNDING = 0.01  # a float file beyond 0..1 by more than this would lose its highlights
_LIMITS_LOCK = threading.RLock()
_limits: list[int] = []  # of the reads that are under way
_callers_limit: list[int | None] = []


def inspect(path: Path, megapixels: float = DEFAULT_MEGAPIXELS) -> Description:
    """From the headers alone."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise UpscaleError("not an ordinary file; pipe a stream into `upscale -`")
    with _decoding(megapixels), path.open("rb") as file:
        if not (head := file.read(_HEAD_BYTES)):
            raise UpscaleError("the file is empty")
        file.seek(0)
        picture = format_of(head).describe(file)
    for page in picture.pages:
        check_size(page.size, megapixels)
    return picture


def read_frames(path: Path, picture: Description) -> Iterator[Frame]:
    """Each page or frame in turn, upright, exactly as `picture` describes it."""
    largest = max(page.pixels for page in picture.pages) / 1e6
    with _decoding(max(largest, DEFAULT_MEGAPIXELS)), path.open("rb") as file:
        frames = picture.format.decode(file, picture)
        for page, (pixels, milliseconds) in zip(picture.each_frame, frames, strict=True):
            pixels = page.orientation.view(np.atleast_3d(pixels))
            if pixels.shape != (*page.size[::-1], page.channels) or pixels.dtype != page.dtype:
                raise DamagedError("its pixels are not what its header says")
            if page.dtype == "float32":
                check_float_range(pixels, _ROUNDING)
            yield Frame(pixels, milliseconds)


def read_rgb(path: Path, in_srgb: bool = False) -> NDArray[np.uint8]:
    """A file's first picture as 8-bit RGB. Scoring and training take its numbers as they are."""
    try:
        picture = inspect(path)
        pixels = next(read_frames(path, picture)).pixels
        if in_srgb and (icc := picture.pages[0].metadata.icc):
            pixels = to_srgb(pixels, icc)
    except UpscaleError as error:
        raise UpscaleError(f"{path}: {error}") from error
    return np.ascontiguousarray(as_type(as_colour(on_white(pixels)), np.uint8))


def check_size(size: Size, megapixels: float) -> None:
    if size[0] * size[1] > megapixels * 1e6:
        raise _too_large(f"{size[0]}×{size[1]}", megapixels)
    if min(size) < 1:
        raise DamagedError("it claims to have no pixels")


@contextmanager
def _decoding(megapixels: float) -> Iterator[None]:
    """Decoders raise almost anything on a damaged file, in words that mean nothing to users."""
    try:
        with _pillow_limit(int(min(megapixels, NO_LIMIT) * 1e6)):
            yield
    except (UpscaleError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise _too_large("the picture", megapixels) from error
    except Exception as error:
        if isinstance(error, OSError) and error.filename and error.strerror:
            raise UpscaleError(error.strerror) from error
        raise DamagedError("it cannot be decoded") from error


@contextmanager
def _pillow_limit(pixels: int) -> Iterator[None]:
    """Pillow's guard covers what decodes on opening. It is global, so the caller's is put back."""
    with _LIMITS_LOCK:
        if not _limits:
            _callers_limit[:] = [Image.MAX_IMAGE_PIXELS]
        _limits.append(pixels)
        Image.MAX_IMAGE_PIXELS = max(_limits)
    try:
        yield
    finally:
        with _LIMITS_LOCK:
            _limits.remove(pixels)
            Image.MAX_IMAGE_PIXELS = max(_limits) if _limits else _callers_limit[0]


def _too_large(subject: str, megapixels: float) -> UpscaleError:
    return UpscaleError(
        f"{subject} is over the limit of {megapixels:g} megapixels; raise it with --max-megapixels"
    )
