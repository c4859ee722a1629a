"""What is known of a picture file without its pixels."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import ExifTags, Image

from upscale.images.formats import Format
from upscale.images.metadata import Chunk, Metadata
from upscale.images.orientation import FROM_EXIF, Orientation
from upscale.images.pixels import Pixels, Size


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
        return self.channels % 2 == 0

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
    quality: float | None = None  # of a JPEG, on libjpeg's scale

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
    exif: Image.Exif,
    cmyk: bool = False,
) -> Page:
    """The page for a picture that is stored at `size`, once its orientation is applied."""
    turn = FROM_EXIF.get(exif.get(ExifTags.Base.Orientation, 1), Orientation())
    metadata = Metadata.cleaned(info, exif, turn.transposed)
    space = metadata.icc[16:20] if metadata.icc else None
    cmyk_profile = metadata.icc if cmyk and space == b"CMYK" else None
    if cmyk or (space == b"GRAY" and channels > 2):
        metadata = replace(metadata, icc=None)
    upright = (size[1], size[0]) if turn.transposed else size
    return Page(upright, channels, dtype, metadata, turn, cmyk, cmyk_profile)
