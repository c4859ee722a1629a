"""JPEG's coded data, in a file or a TIFF's strip, and whether all of it is there.

libjpeg fills in whatever is missing, and only warns. So the data is put to a strict decoder. That
tells only of its first warning, so what causes harmless ones is taken out beforehand.
"""

import re
from dataclasses import dataclass

import numpy as np

from upscale.images.format import DamagedError
from upscale.images.pixels import Pixels

START, END = b"\xff\xd8", b"\xff\xd9"
_SCAN, _HUFFMAN, _ADOBE, _JFIF = 0xDA, 0xC4, 0xEE, 0xE0
_FRAMES = set(range(0xC0, 0xD0)) - {_HUFFMAN, 0xC8, 0xCC}
_METADATA = {*range(0xE0, 0xF0), 0xFE} - {_JFIF, _ADOBE}  # those two say what the colours are
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # restart markers belong to a scan's data
_COEFFICIENTS = 64
_LOSS = "premature end|bad huffman|bad arithmetic|instead of rst"  # in libjpeg's warnings
_ZEROS = bytes(64)  # as a broken download or a bad disk leaves them
# Bytes that a camera leaves before a marker, and before the last. More, and the decoder is lost.
_MOST_PADDING, _MOST_JUNK = 64, 512


@dataclass
class Stream:
    data: bytes = b""  # without metadata, and without the end marker
    frame: int = 0  # the marker that says how it is coded
    precision_at: int = 0  # in the file
    bits: int = 8
    channels: int = 0
    has_all_scans: bool = False
    has_end: bool = False
    has_hole: bool = False  # restart markers out of turn, or zeros that code no picture

    @property
    def arithmetic(self) -> bool:
        return bool(self.frame & 8)

    @property
    def hierarchical(self) -> bool:
        return bool(self.frame & 4)

    @property
    def sequential(self) -> bool:
        return self.frame & 3 < 2

    @property
    def progressive(self) -> bool:
        return self.frame & 3 == 2

    def decoded(self) -> Pixels:
        return _decoded(self.data, self.channels)

    def check_whole(self) -> None:
        if not self._is_whole():
            raise DamagedError("its picture data ends early, or has a hole")

    def _is_whole(self) -> bool:
        if not self.has_end and (self.arithmetic or not self.has_all_scans):
            return False  # an arithmetic decoder reads on past any cut without a word
        if not (warning := _first_warning(self.data, self.channels)):
            return True
        if re.search(_LOSS, warning, re.IGNORECASE) or self.has_hole:
            return False
        # Bytes are left over, or the strict decoder does not take this kind.
        spare = re.search(r"(\d+) extraneous bytes before marker 0x(..)", warning)
        if spare and spare[2] != "d9" and int(spare[1]) > _MOST_PADDING:
            return False
        junk = self.data[-int(spare[1]) :] if spare and spare[2] == "d9" and self.has_end else b""
        if len(junk) > _MOST_JUNK and len(set(junk[8:])) > 1:
            return False
        zero_filled = self.data.endswith(_ZEROS)
        if self.arithmetic:
            return not zero_filled
        # A whole picture cannot depend on what follows its data, and a fill of zeros is no data.
        data = self.data.rstrip(b"\0") if zero_filled else self.data
        data += b"\0" * data.endswith(b"\xff")  # which is part of that byte's code
        one, other = (_decoded(data + byte * 64, self.channels) for byte in (b"\x55", b"\xaa"))
        return np.array_equal(one, other)


def stream_of(file: bytes) -> Stream:
    stream, kept, at = Stream(), bytearray(START), len(START)
    missing: set[tuple[int, int]] = set()  # the channels' coefficients that no scan has finished
    first_symbols: dict[int, int] = {}  # of each Huffman table: what a run of zeros stands for
    scans = 0
    while (found := _MARKER.search(file, at)) and found[0] != END and not stream.has_all_scans:
        marker, start = found[0][1], found.start()
        at = start + 2 + max(int.from_bytes(file[start + 2 : start + 4]), 2)
        segment = bytearray(file[start:at])
        if marker in _FRAMES:
            stream.frame, stream.precision_at = marker, start + 4
            stream.bits, stream.channels = segment[4], segment[9]
            missing = {(channel, n) for channel in segment[10::3] for n in range(_COEFFICIENTS)}
        elif marker == _HUFFMAN:
            first_symbols |= _first_symbols(segment[4:])
        elif marker == _JFIF and segment[4:9] == b"JFIF\0":
            segment[9] = 1  # the only version that libjpeg knows
        elif marker == _SCAN:
            if stream.sequential:  # some cameras fill the fields that it has no use for
                segment[-3:] = 0, _COEFFICIENTS - 1, 0
            missing -= _finished_by(segment, stream)
            stream.has_all_scans, scans = not missing, scans + 1
            following = _MARKER.search(file, at)
            start, at = at, following.start() if following else len(file)
            coded = file[start:at].rstrip(b"\xff")
            # What follows a picture that has no end marker may be anything.
            if following and (following[0] == END or not stream.has_all_scans):
                flat = _codes_flat_as_zeros(segment, stream, first_symbols)
                stream.has_hole |= _has_hole(coded, zeros_are_flat=flat)
            segment += coded
        if marker not in _METADATA:
            kept += segment
    if not scans:
        raise DamagedError
    stream.data, stream.has_end = bytes(kept), bool(found and found[0] == END)
    return stream


def _has_hole(coded: bytes, zeros_are_flat: bool) -> bool:
    restarts = re.findall(rb"\xff([\xd0-\xd7])", coded)
    in_turn = all(marker[0] & 7 == number & 7 for number, marker in enumerate(restarts))
    return not in_turn or (not zeros_are_flat and _ZEROS in coded.rstrip(b"\0"))


def _first_symbols(tables: bytearray) -> dict[int, int]:
    """Each table is its name, how many codes it has of each of 16 lengths, and their symbols."""
    found = {}
    while len(tables) > 17:
        found[tables[0]] = tables[17]
        tables = tables[17 + sum(tables[1:17]) :]
    return found


def _finished_by(scan: bytearray, stream: Stream) -> set[tuple[int, int]]:
    first, last, bits_to_come = scan[-3], scan[-2], scan[-1] & 15
    if stream.progressive and bits_to_come:
        return set()
    numbers = range(first, last + 1) if stream.progressive else range(_COEFFICIENTS)
    return {(channel, number) for channel in scan[5:-3:2] for number in numbers}


def _codes_flat_as_zeros(scan: bytearray, stream: Stream, first_symbols: dict[int, int]) -> bool:
    """Symbol 0 is "no change". Optimised tables may give it the code of all zeros."""
    if stream.progressive and scan[-1] >> 4:  # a refinement has plain bits
        return True
    for_means = [choice >> 4 for choice in scan[6:-3:2]]
    for_detail = [0x10 | choice & 15 for choice in scan[6:-3:2]]
    if stream.progressive:
        used = for_detail if scan[-3] else for_means
    else:
        used = for_means + for_detail if stream.sequential else for_means
    return all(first_symbols.get(table) == 0 for table in used)


def _first_warning(data: bytes, channels: int) -> str | None:
    import simplejpeg

    try:  # at the smallest size, for which it still reads every bit
        colours = "CMYK" if channels == 4 else "GRAY"
        simplejpeg.decode_jpeg(data + END, colours, min_height=1, min_width=1)
    except ValueError as error:
        return str(error)
    return None


def _decoded(data: bytes, channels: int) -> Pixels:
    import imagecodecs

    colours = "CMYK" if channels == 4 else None
    pixels: Pixels = imagecodecs.jpeg8_decode(data + END, outcolorspace=colours)
    return pixels
