"""EXIF directories, kept as they are stored.

Pillow rewrites them: it turns text outside ASCII into question marks, changes types, and moves the
maker note away from the offsets inside it.
"""

import io
import struct
from dataclasses import dataclass, field, replace
from typing import BinaryIO, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL.ExifTags import IFD, Base

PREFIX = b"Exif\0\0"
SHORT, LONG, RATIONAL = 3, 4, 5
# The element of each type, and how many of them make one value.
_TYPES = {
    1: ("u1", 1),
    2: ("u1", 1),
    3: ("u2", 1),
    4: ("u4", 1),
    5: ("u4", 2),
    6: ("i1", 1),
    7: ("u1", 1),
}
_TYPES |= {8: ("i2", 1), 9: ("i4", 1), 10: ("i4", 2), 11: ("f4", 1), 12: ("f8", 1), 13: ("u4", 1)}
_TYPES |= {16: ("u8", 1), 18: ("u8", 1), 129: ("u1", 1)}
_CHILDREN: dict[int | None, tuple[int, ...]] = {
    None: (IFD.Exif, IFD.GPSInfo),
    IFD.Exif: (IFD.Interop,),
}
_MOST_BYTES = 1 << 24
_FARTHEST_MAKER_NOTE = 0xFFFF


class Entry(NamedTuple):
    type: int
    values: NDArray[np.number]
    offset: int = 0  # where it was stored

    @property
    def length(self) -> int:
        return len(self.values) // _TYPES[self.type][1]


Directory = dict[int, "Entry | Directory"]


@dataclass
class Exif:
    """The first directory and those below it. The second, which is the thumbnail's, is left out."""

    tags: Directory = field(default_factory=dict)
    order: str = "<"
    big: bool = False  # BigTIFF's wider fields

    @classmethod
    def parse(cls, block: bytes | None) -> Self:
        """Broken EXIF is common, and the picture is still good: what cannot be read is left out."""
        block = (block or b"").removeprefix(PREFIX)
        exif = cls(order=">" if block.startswith(b"MM") else "<")
        if len(block) > 8 and block[:4] in (b"II*\0", b"MM\0*"):
            exif.tags = exif.read(
                io.BytesIO(block), struct.unpack_from(f"{exif.order}I", block, 4)[0]
            )
        return exif

    def number(self, tag: int) -> float | None:
        entry = self.tags.get(tag)
        if not (isinstance(entry, Entry) and entry.length):
            return None
        divisor = entry.values[1] if _TYPES[entry.type][1] == 2 else 1
        return float(entry.values[0] / divisor) if divisor else None

    def with_orientation(self, number: int) -> Self:
        return replace(self, tags=self.tags | {Base.Orientation: Entry(SHORT, np.array([number]))})

    def read(self, file: BinaryIO, offset: int, parent: int | None = None) -> Directory:
        count, record = self._layouts()
        end, room = file.seek(0, 2), _MOST_BYTES
        if offset + count.size > end:
            return {}
        file.seek(offset)
        table = file.read(min(count.unpack(file.read(count.size))[0], 0xFFFF) * record.size)
        tags: Directory = {}
        for tag, kind, length, data in record.iter_unpack(
            table[: len(table) - len(table) % record.size]
        ):
            if kind not in _TYPES:
                continue
            dtype, place = np.dtype(self.order + _TYPES[kind][0]), 0
            if (size := length * _TYPES[kind][1] * dtype.itemsize) > len(data):
                place = int.from_bytes(data, "big" if self.order == ">" else "little")
                if size > min(end - place, room):
                    continue
                file.seek(place)
                data, room = file.read(size), room - size
            entry = Entry(kind, np.frombuffer(data[:size], dtype), place)
            if tag not in (IFD.Exif, IFD.GPSInfo, IFD.Interop):
                tags[tag] = entry
            elif (
                tag in _CHILDREN.get(parent, ()) and tag not in tags and size and dtype.kind == "u"
            ):
                tags[tag] = self.read(file, int(entry.values[0]), tag)
        return {tag: value for tag, value in tags.items() if value}

    def to_block(self) -> bytes | None:
        """As JPEG, PNG and WebP hold it. The maker note stays at the offset that it had."""
        if not self.tags:
            return None
        inner = self.tags.get(IFD.Exif)
        note = inner.get(IFD.MakerNote) if isinstance(inner, dict) else None
        start = bytes(8)
        if isinstance(note, Entry) and 8 <= note.offset <= _FARTHEST_MAKER_NOTE:
            start = bytes(note.offset) + _even(self._bytes(note), note.offset)
        header = (b"MM" if self.order == ">" else b"II") + struct.pack(
            f"{self.order}HI", 42, len(start)
        )
        return (
            PREFIX
            + header
            + start[8:]
            + self.directory_bytes(self.tags, len(start), note_placed=len(start) > 8)
        )

    def directory_bytes(self, tags: Directory, offset: int, note_placed: bool = False) -> bytes:
        """A directory and its data, to be stored at `offset`."""
        count, record = self._layouts()
        pointer = struct.Struct(self.order + ("Q" if self.big else "I"))
        table, data = count.pack(len(tags)), b""
        for tag, value in sorted(tags.items()):
            place = offset + count.size + len(tags) * record.size + pointer.size + len(data)
            if isinstance(value, dict):
                table += record.pack(tag, 16 if self.big else LONG, 1, pointer.pack(place))
                data += self.directory_bytes(value, place, note_placed)
            elif len(stored := self._bytes(value)) <= pointer.size:
                table += record.pack(tag, value.type, value.length, stored)
            elif tag == IFD.MakerNote and note_placed:
                table += record.pack(tag, value.type, value.length, pointer.pack(value.offset))
            else:
                table += record.pack(tag, value.type, value.length, pointer.pack(place))
                data += _even(stored)
        return table + pointer.pack(0) + data

    def _bytes(self, entry: Entry) -> bytes:
        return entry.values.astype(self.order + _TYPES[entry.type][0]).tobytes()

    def _layouts(self) -> tuple[struct.Struct, struct.Struct]:
        count, record = ("Q", "HHQ8s") if self.big else ("H", "HHI4s")
        return struct.Struct(self.order + count), struct.Struct(self.order + record)


def _even(data: bytes, offset: int = 0) -> bytes:
    """What follows must start on a word boundary."""
    return data + bytes((offset + len(data)) % 2)
