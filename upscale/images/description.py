"""What is known of a picture file without its pixels."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from PIL.ExifTags import Base

from upscale.images.exif import Exif
from upscale.images.format import Format
from upscale.images.metadata import Chunk, Metadata, xmp_of
from upscale.images.orientation import FROM_EXIF, Orientation
from upscale.images.pixels import Pixels, Size, has_alpha

DEEP_ANIMATION = "a deep animation is read at 8 bits"


@dataclass(frozen=True)
class Page:
    """A still picture, one page of several, or every frame of an animation."""

    size: Size  # upright
    channels: int
    dtype: str = "uint8"
    metadata: Metadata = field(default_factory=Metadata)
    orientation: Orientation = field(default_factory=Orientation)
    cmyk: bool = False
    cmyk_profile: bytes | None = None  # used for the conversion to sRGB, and not kept
    index: int = 0  # its place in a TIFF, where thumbnails count too

    @property
    def alpha(self) -> bool:
        return has_alpha(self.channels)

    @property
    def bits(self) -> int:
        return 8 * np.dtype(self.dtype).itemsize

    @property
    def pixels(self) -> int:
        return self.size[0] * self.size[1]

    def with_chunks(self, colour: Iterable[Chunk], other: Iterable[Chunk] = ()) -> Self:
        metadata = replace(self.metadata, colour_chunks=tuple(colour), other_chunks=tuple(other))
        return replace(self, metadata=metadata)


@dataclass(frozen=True)
class Description:
    format: Format
    pages: tuple[Page, ...]
    frames: int = 1
    plays: int = 1  # 0 is for ever
    lossy: bool = False
    quality: int | None = None  # that users ask of a lossy result
    threads: int = 1  # that its writer may use
    left_out: tuple[str, ...] = ()  # warnings about parts that are not read

    @property
    def pixels(self) -> int:
        return self.frames * sum(page.pixels for page in self.pages)

    @property
    def each_frame(self) -> Iterator[Page]:
        return (page for page in self.pages for _ in range(self.frames))


class Frame(NamedTuple):
    pixels: Pixels
    milliseconds: float = 0


class FrameBands(NamedTuple):
    """A frame on its way to a file."""

    bands: Iterable[Pixels]
    milliseconds: float = 0


def upright_page(
    size: Size,
    channels: int,
    dtype: str,
    info: Mapping[Any, Any],
    exif: Exif,
    cmyk: bool = False,
) -> Page:
    """The page for a picture that is stored at `size`, once its orientation is applied."""
    in_xmp = re.search(rb"""tiff:Orientation(?:=["']|>)(\d)""", xmp_of(info))
    stated = exif.number(Base.Orientation) or (int(in_xmp[1]) if in_xmp else 1)
    turn = FROM_EXIF.get(stated, Orientation())
    metadata = Metadata.cleaned(info, exif, turn.transposed)
    space = metadata.icc[16:20] if metadata.icc else None
    cmyk_profile = metadata.icc if cmyk and space == b"CMYK" else None
    if cmyk or space != (b"RGB " if channels > 2 else b"GRAY"):  # viewers ignore such a profile
        metadata = replace(metadata, icc=None)
    upright = (size[1], size[0]) if turn.transposed else size
    return Page(upright, channels, dtype, metadata, turn, cmyk, cmyk_profile)
