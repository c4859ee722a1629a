"""What every kernel is given. Each makes one row of one step.

    kernel(record, the row's addresses, the next row's addresses, room for a panel)

A row is one *plane* of pixels for each channel, `pitch` bytes apart. Vectors run along the
pixels, so a tap is only a load address, and no channel count wastes lanes. In a 16-bit format a
plane holds two channels, as the halves of each 32-bit lane.
"""

from llvmlite import ir

from upscale.engines.cpu.emit import Code, Value

# A step's record is these 64-bit integers. Columns and pitches are in bytes.
RECORD = (
    *("kernel", "lag", "top", "bottom", "first_entry", "entries", "wait_bands", "wait_step"),
    *("left", "right", "width", "pitch", "weights", "groups", "prefetched"),
    *("source_pitch", "times_pitch", "pixel_stride", "channel_stride"),
    *("needed_left", "needed_right", "overflow"),
)
# The addresses of a row are these, and then one for each plane that it gathers.
OUT, OUT_PACKED, TIMES, PLUS, GATHERED = range(5)
ARGUMENTS = 4
BORDER = 2  # zero pixels on each side of a row: the longest step of any shift
CACHE_LINE = 64


def clear_right_border(code: Code, step: dict[str, Value], row: Value, planes: Value) -> None:
    """The last vector spills past the picture's edge, where taps must find zeros."""
    with code.count(0, planes * step["pitch"], step["pitch"]) as plane:
        (row + plane + step["width"]).store(code.value(0, ir.IntType(32 * BORDER)))


def pitch_of(slot: int, step: dict[str, Value]) -> Value:
    return step["times_pitch" if slot == TIMES else "pitch"]
