"""The container that AVIF and HEIC share.

A file may also hold alpha, thumbnails and a gain map, each with a depth and colours of its own.
"""

import io
import struct
from collections.abc import Iterator
from typing import BinaryIO

from upscale.images.box import Box
from upscale.images.metadata import Chunk
from upscale.images.pixels import Size

_SRGB_PRIMARIES, _SRGB_TRANSFERS = (0, 1, 2, 5, 6), (0, 1, 2, 6, 13)  # or nearly so, or unstated


def brands(head: bytes) -> set[bytes]:
    listed = head[8 : int.from_bytes(head[:4])] if head[4:8] == b"ftyp" else b""
    return {listed[start : start + 4] for start in range(0, len(listed), 4)}


def main_properties(file: BinaryIO) -> dict[bytes, bytes]:
    """Those of the primary picture, by their type. That of a `colr` is its own first field."""
    file.seek(0)
    meta = next((file.read(size) for tag, size in _box_headers(file) if tag == b"meta"), b"")
    inner = dict(_boxes(meta[4:]))
    if b"pitm" not in inner:  # a sequence with no still picture
        return {}
    primary, parts = int.from_bytes(inner[b"pitm"][4:]), dict(_boxes(inner[b"iprp"]))
    stored = _boxes(parts[b"ipco"])
    own = (stored[number - 1] for number in _associations(parts[b"ipma"])[primary] if number)
    return dict((data[:4], data[4:]) if tag == b"colr" else (tag, data) for tag, data in own)


def code_points(properties: dict[bytes, bytes]) -> list[Chunk]:
    """A wide-gamut or HDR colour space that the file states by number, as PNG's cICP."""
    if b"nclx" not in properties or properties.keys() & {b"prof", b"rICC"}:
        return []
    primaries, transfer = struct.unpack_from(">2H", properties[b"nclx"])
    if primaries in _SRGB_PRIMARIES and transfer in _SRGB_TRANSFERS:
        return []
    return [(b"cICP", bytes([primaries, transfer, 0, 1]))]


def shown_part(properties: dict[bytes, bytes], size: Size) -> Box:
    """The file states a crop as fractions: its size, and how far it is from the centre."""
    whole = Box(0, 0, size[1], size[0])
    if b"clap" not in properties:
        return whole
    fractions = struct.iter_unpack(">iI", properties[b"clap"])
    width, height, across, down = (top / bottom for top, bottom in fractions)
    top, left = round((size[1] - height) / 2 + down), round((size[0] - width) / 2 + across)
    return Box(top, left, top + round(height), left + round(width)).grown(0, whole)


def _box_headers(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Each box's type and size, with the file at the start of its content."""
    while len(header := file.read(8)) == 8:
        size, tag = struct.unpack(">I4s", header)
        size = int.from_bytes(file.read(8)) - 16 if size == 1 else size - 8
        if size < 0:  # it runs to the end of the file, as only the pixels do
            return
        end = file.tell() + size
        yield tag, size
        file.seek(end)


def _boxes(data: bytes) -> list[tuple[bytes, bytes]]:
    file = io.BytesIO(data)
    return [(tag, file.read(size)) for tag, size in _box_headers(file)]


def _associations(table: bytes) -> dict[int, list[int]]:
    """The numbers of each item's properties, counted from 1."""
    file = io.BytesIO(table)
    version, flags, count = struct.unpack(">BxHI", file.read(8))
    width = 2 if flags & 1 else 1
    without_top_bit = (1 << 8 * width - 1) - 1  # which marks a property as essential
    found = {}
    for _ in range(count):
        item = int.from_bytes(file.read(4 if version else 2))
        numbers = [int.from_bytes(file.read(width)) for _ in range(file.read(1)[0])]
        found[item] = [number & without_top_bit for number in numbers]
    return found
