"""Joins the JPEGs of a picture's strips into one, so that the whole picture is never held.

With the same tables, their data can follow each other with a restart marker between. The pixels are
those of a picture that was coded whole.
"""

import struct
from collections.abc import Iterable, Iterator

from upscale.images.jpeg_stream import END, START
from upscale.images.pixels import Size
from upscale.system.arithmetic import ceil_div

_BLOCK = 8  # pixels a side, at full colour resolution
_STRIP_BLOCKS = 8192  # a restart interval may have up to 65,535
_FRAME, _SCAN, _INTERVAL, _FIRST_RESTART = 0xC0, 0xDA, 0xDD, 0xD0


def strip_rows(width: int) -> int:
    return _BLOCK * max(_STRIP_BLOCKS // ceil_div(width, _BLOCK), 1)


def joined_strips(files: Iterable[bytes], size: Size) -> Iterator[bytes]:
    """The pieces of the whole file, which has the first one's metadata."""
    for number, data in enumerate(files):
        header = list(_header(data))
        if number:
            yield bytes([0xFF, _FIRST_RESTART + (number - 1) % 8])
        else:
            yield START + b"".join(_for_the_whole(segment, size) for segment in header)
        yield data[len(START) + sum(map(len, header)) : -len(END)]
    yield END


def _header(data: bytes) -> Iterator[bytes]:
    """The segments of a file that we have just made, up to its scan's."""
    at, marker = len(START), None
    while marker != _SCAN:
        marker, length = struct.unpack_from(">xBH", data, at)
        yield data[at : at + 2 + length]
        at += 2 + length


def _for_the_whole(segment: bytes, size: Size) -> bytes:
    width, height = size
    if segment[1] == _FRAME:
        return segment[:5] + height.to_bytes(2) + segment[7:]
    if segment[1] == _SCAN and height > strip_rows(width):
        blocks = ceil_div(width, _BLOCK) * strip_rows(width) // _BLOCK
        return struct.pack(">BBHH", 0xFF, _INTERVAL, 4, blocks) + segment
    return segment
