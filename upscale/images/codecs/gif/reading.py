"""Splits a GIF into the pieces that its frames draw.

Pillow's own frames stay opaque if the first one is, and it takes a GIF that is cut between two
frames for a shorter one. So it gets one piece at a time.
"""

import io
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from PIL import Image
from PIL.PngImagePlugin import Disposal

from upscale.images.animation import Piece
from upscale.images.box import Box
from upscale.images.format import DamagedError
from upscale.images.pixels import Size

_CONTROL = b"!\xf9\x04"
_PLAIN_CONTROL = bytes(4)
_HAS_PALETTE = 0x80
_DISPOSALS = {2: Disposal.OP_BACKGROUND, 3: Disposal.OP_PREVIOUS, 4: Disposal.OP_PREVIOUS}


class StoredPiece(NamedTuple):
    box: Box
    control: bytes  # flags, duration and the clear palette entry
    start: int  # in the file: from the piece's size to the end of its pixels
    stop: int

    @property
    def disposal(self) -> Disposal:
        return _DISPOSALS.get(self.control[0] >> 2 & 7, Disposal.OP_NONE)

    def hides(self, box: Box) -> bool:
        """Whether it leaves no pixel of `box` clear, for later frames too."""
        opaque = not self.control[0] & 1
        return self.box.contains(box) and opaque and self.disposal != Disposal.OP_PREVIOUS


def stored_pieces(file: BinaryIO) -> list[StoredPiece]:
    _read_screen(file)
    pieces, control = [], _PLAIN_CONTROL
    while (block := _read(file, 1)) != b";":
        if block == b"!":
            start = file.tell()
            if block + _read(file, 2) == _CONTROL:
                control = _read(file, 4)
            file.seek(start)
            _skip_data(file)
        elif block == b",":
            left, top = struct.unpack("<2H", _read(file, 4))
            start = file.tell()
            width, height, flags = struct.unpack("<2HB", _read(file, 5))
            _read_palette(file, flags)
            _skip_data(file)
            box = Box(top, left, top + height, left + width)
            pieces.append(StoredPiece(box, control, start, file.tell()))
            control = _PLAIN_CONTROL
    return pieces


def may_be_clear(pieces: list[StoredPiece], size: Size) -> bool:
    """The picture starts out clear, and a piece may clear its own box when it has been shown."""
    cleared: list[Box | None] = [Box(0, 0, size[1], size[0])]
    cleared += [p.box if p.disposal == Disposal.OP_BACKGROUND else None for p in pieces[:-1]]
    return any(box and not piece.hides(box) for box, piece in zip(cleared, pieces, strict=True))


def gif_pieces(file: BinaryIO) -> Iterator[Piece]:
    screen = _read_screen(file)
    for piece in stored_pieces(file):
        file.seek(piece.start)
        data = file.read(piece.stop - piece.start)
        # Given both palettes, Pillow takes the file's for a piece whose own is a grey ramp.
        header = b"GIF89a" + data[:4] + (bytes(3) if data[4] & _HAS_PALETTE else screen)
        alone = [header, _CONTROL, piece.control, b"\0,", bytes(4), data, b";"]
        image = Image.open(io.BytesIO(b"".join(alone)), formats=["GIF"])
        yield Piece(image.convert("RGBA"), piece.box, True, piece.disposal, image.info["duration"])


def _read_screen(file: BinaryIO) -> bytes:
    """All of the header that follows the size."""
    file.seek(10)
    fields = _read(file, 3)
    return fields + _read_palette(file, fields[0])


def _read_palette(file: BinaryIO, flags: int) -> bytes:
    return _read(file, 3 << (flags & 7) + 1 if flags & _HAS_PALETTE else 0)


def _skip_data(file: BinaryIO) -> None:
    file.seek(1, io.SEEK_CUR)
    while length := _read(file, 1)[0]:
        file.seek(length, io.SEEK_CUR)


def _read(file: BinaryIO, count: int) -> bytes:
    if len(data := file.read(count)) < count:
        raise DamagedError
    return data
