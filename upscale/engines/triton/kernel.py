"""The one kernel: `leaky_relu((bias + sum over taps of matrix @ read) * times) + plus`.

All maps lie in one *arena*. A map whose slot is s starts at s × pixels, and is laid out as pixels ×
channels, so the tables that describe a network hold for tiles of any size. Slots and channels are
counted in groups of eight, from which the compiler knows that it may move 16 bytes at a time.
"""

import triton
import triton.language as tl

GROUP = tl.constexpr(8)
CHUNK = tl.constexpr(16)  # the inputs in one product, which is the fewest that tensor cores take

# Triton would compile anew whenever one of these is 1 or a multiple of 16.
_VARYING = ["pixels", "height", "width", "groups"]
_VARYING += ["out_slot", "times_slot", "plus_slot"]


@triton.jit(do_not_specialize=_VARYING)  # type: ignore[untyped-decorator]
def product(  # type: ignore[no-untyped-def]
    arena,
    chunks,
    weights,
    bias,
    slopes,
    pixels,
    height,
    width,
    groups,
    out_slot,
    times_slot,
    plus_slot,
    chunk_count: tl.constexpr,
    block_pixels: tl.constexpr,
    block_channels: tl.constexpr,
):
    """A slot below 0 is an operand that the step does not have."""
    slot_size = pixels.to(tl.int64) * GROUP  # an arena can pass 2³¹ numbers, though no map does
    channels = groups * GROUP
    pixel = tl.program_id(0) * block_pixels + tl.arange(0, block_pixels)
    channel = tl.program_id(1) * block_channels + tl.arange(0, block_channels)
    is_pixel, is_channel = pixel < pixels, channel < channels
    y, x, lane = pixel // width % height, pixel % width, tl.arange(0, CHUNK)

    total = tl.zeros((block_pixels, block_channels), tl.float32)
    for chunk in range(chunk_count):
        row = chunks + 6 * chunk
        slot, stride, first = tl.load(row), tl.load(row + 1), tl.load(row + 2)
        count, dy, dx = tl.load(row + 3), tl.load(row + 4), tl.load(row + 5)
        # The shift is only an offset. What it would read outside the picture is zero.
        inside = is_pixel & (y + dy >= 0) & (y + dy < height) & (x + dx >= 0) & (x + dx < width)
        start = ((pixel + dy * width + dx) * stride + first) * GROUP
        source = arena + slot * slot_size + (start[:, None] + lane[None, :])
        inputs = tl.load(source, inside[:, None] & (lane < count * GROUP)[None, :], 0.0)
        matrix = weights + (lane + chunk * CHUNK)[:, None] * channels + channel[None, :]
        factors = tl.load(matrix, is_channel[None, :], 0.0)
        total = tl.dot(inputs, factors, total, input_precision="ieee")

    total += tl.load(bias + channel, is_channel, 0.0)[None, :]
    wanted = is_pixel[:, None] & is_channel[None, :]
    place = pixel[:, None] * channels + channel[None, :]
    if times_slot >= 0:
        total *= tl.load(arena + times_slot * slot_size + place, wanted, 0.0).to(tl.float32)
    slope = tl.load(slopes + channel, is_channel, 1.0)[None, :]
    total = tl.where(total > 0, total, total * slope)
    if plus_slot >= 0:
        total += tl.load(arena + plus_slot * slot_size + place, wanted, 0.0).to(tl.float32)
    tl.store(arena + out_slot * slot_size + place, total.to(arena.dtype.element_ty), wanted)
