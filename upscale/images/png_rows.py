"""A PNG's pixel data: Paeth's filter, and then mostly just runs and Huffman codes.

An enlarged picture seldom repeats anything but runs, and then zlib's slow search for matches gains
nothing. No strip refers to the one before, so threads can share them.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from zlib_ng import zlib_ng

from upscale.images.bands import in_strips
from upscale.images.description import Page
from upscale.images.pixels import Pixels
from upscale.system.threads import made_together

_PAETH = 4
_STRIP_BYTES = 1 << 20
_FILTERED_AT_ONCE = 1 << 17  # bytes; so that NumPy's passes stay in the cache
_SAMPLE_BYTES, _SEARCH_LEVEL = 1 << 15, 5
_ZLIB_HEADER, _LAST_BLOCK = b"\x78\x01", b"\x03\x00"


def compressed(bands: Iterable[Pixels], page: Page, threads: int) -> Iterator[bytes]:
    """The pieces of one zlib stream."""
    pixel_bytes = page.channels * page.bits // 8
    row_bytes = page.size[0] * pixel_bytes

    def with_the_row_above() -> Iterator[Pixels]:
        above = np.zeros(row_bytes, np.uint8)
        for strip in in_strips(bands, max(_STRIP_BYTES // row_bytes, 1)):
            stored = np.ascontiguousarray(strip, strip.dtype.newbyteorder(">"))
            rows = np.empty((len(strip) + 1, pixel_bytes + row_bytes), np.uint8)
            rows[:, :pixel_bytes] = 0  # and the pixel to the left
            rows[0, pixel_bytes:] = above
            rows[1:, pixel_bytes:] = stored.view(np.uint8).reshape(len(strip), row_bytes)
            above = rows[-1, pixel_bytes:]
            yield rows

    def deflated(rows: Pixels) -> tuple[Pixels, bytes]:
        filtered = _filtered(rows, pixel_bytes)
        return filtered, _deflated(filtered, search=_repeats(filtered))

    start, checksum = _ZLIB_HEADER, zlib_ng.adler32(b"")
    for filtered, data in made_together(deflated, with_the_row_above(), threads):
        checksum = zlib_ng.adler32(filtered.data, checksum)
        yield start + data
        start = b""
    yield _LAST_BLOCK + checksum.to_bytes(4)


def _deflated(filtered: Pixels, search: bool) -> bytes:
    strategy = zlib_ng.Z_DEFAULT_STRATEGY if search else zlib_ng.Z_RLE
    deflater = zlib_ng.compressobj(_SEARCH_LEVEL, wbits=-15, memLevel=9, strategy=strategy)
    return deflater.compress(filtered.data) + deflater.flush(zlib_ng.Z_SYNC_FLUSH)


def _repeats(filtered: Pixels) -> bool:
    """Whether a search pays on a sample, as it does for tiled textures and pixel art."""
    sample = filtered.ravel()[filtered.size // 2 :][:_SAMPLE_BYTES]
    return len(_deflated(sample, search=True)) < 0.95 * len(_deflated(sample, search=False))


def _filtered(rows: Pixels, step: int) -> Pixels:
    """`rows` have a row above them, and `step` bytes to their left."""
    filtered = np.empty((len(rows) - 1, 1 + rows.shape[1] - step), np.uint8)
    filtered[:, 0] = _PAETH
    count = max(_FILTERED_AT_ONCE // rows.shape[1], 1)
    for top in range(0, len(filtered), count):
        some = rows[top : top + count + 1]
        guess = _paeth(some[1:, :-step], some[:-1, step:], some[:-1, :-step])
        np.subtract(some[1:, step:], guess, out=filtered[top : top + count, 1:])
    return filtered


def _paeth(left: Pixels, above: Pixels, corner: Pixels) -> Pixels:
    """Whichever of the three is nearest to `left + above - corner`, without leaving 8 bits.

    It is the corner only if that lies in the middle third between the other two.
    """
    low, high = np.minimum(left, above), np.maximum(left, above)
    within = np.minimum(np.maximum(corner, low), high)
    below, over = within - low, high - within
    takes_high, takes_low = below <= over // 2, over <= below // 2
    guess: Pixels = within + over * takes_high - below * takes_low
    return guess
