"""What each file in `codecs` says of its format, and does for it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO, ClassVar

from upscale.images.metadata import Metadata
from upscale.images.pixels import Size
from upscale.system.errors import UpscaleError

if TYPE_CHECKING:
    from upscale.images.description import Description, Frame, FrameBands, Page


class DamagedError(UpscaleError):
    def __init__(self, cause: str = "it ends early") -> None:
        super().__init__(f"damaged or truncated: {cause}")


@dataclass(frozen=True)
class Format:
    name: ClassVar[str]
    extensions: ClassVar[tuple[str, ...]]
    signature: ClassVar[bytes]  # a pattern for the start of a file
    stand_in: ClassVar[str | None] = None  # for the results of a format that is only read

    # What a written file can hold.
    most_side: ClassVar[int] = 2**31 - 1
    most_pixels: ClassVar[int] = 2**62
    bits: ClassVar[int] = 8
    alpha: ClassVar[bool] = True
    grey: ClassVar[bool] = True
    animation: ClassVar[bool] = False
    pages: ClassVar[bool] = False
    metadata: ClassVar[bool] = False  # a colour profile, EXIF and XMP
    colour_chunks: ClassVar[bool] = False

    # Memory for each pixel while it is written.
    bytes_to_encode: ClassVar[int] = 4  # 0 where bands stream to the file
    bytes_for_each_frame: ClassVar[int] = 0  # where the encoder wants all frames at once

    def recognises(self, head: bytes) -> bool:
        return bool(re.match(self.signature, head, re.DOTALL))

    def check_installed(self) -> None:
        """Raise if it needs an extra that is absent, so that a job fails before its work."""

    def describe(self, file: BinaryIO) -> Description:
        """From the headers alone."""
        raise NotImplementedError

    def decode(self, file: BinaryIO, picture: Description) -> Iterator[Frame]:
        """Each page or frame as it is stored, before its orientation is applied."""
        raise NotImplementedError

    def write(self, file: BinaryIO, picture: Description, frames: Iterable[FrameBands]) -> None:
        """`picture` is within what the format holds; `fit.fitted` sees to that."""
        raise NotImplementedError

    def reason_to_leave(self, result: Description) -> str | None:
        """Why the result of such a file should be a PNG, though the format could hold it."""
        return None

    def other_losses(self, result: Description) -> dict[str, str]:
        """What it cannot hold, beyond what the fields above say, and what becomes of each."""
        return {}

    def fitted_metadata(self, metadata: Metadata) -> Metadata:
        return metadata if self.metadata else Metadata(dpi=metadata.dpi)

    def extension_for(self, page: Page) -> str:
        return self.extensions[0]

    def size_problem(self, size: Size) -> str | None:
        over = f"{size[0]}×{size[1]} is over {self.name}'s limit of"
        if max(size) > self.most_side:
            return f"{over} {self.most_side} a side"
        if size[0] * size[1] > self.most_pixels:
            return f"{over} {self.most_pixels // 10**6} megapixels"
        return None

    def unsupported(self, what: str) -> UpscaleError:
        """For a file that is valid, but of a kind that no library of ours reads."""
        return UpscaleError(f"upscale cannot read {self.name} with {what}; convert it to PNG first")
