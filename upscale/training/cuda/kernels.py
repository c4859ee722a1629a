"""A convolution's products for training. Maps are pixels × channels in fp16; sums are fp32."""

import triton
import triton.language as tl

# How `product` lays out its result. Moving it there costs no pass of its own.
IN_PLACE, SHIFTED, SHUFFLED, UNSHUFFLED = map(tl.constexpr, range(4))


@triton.jit
def _gathered(inputs, pixel, lane, pixels, height, width, depth, side):  # type: ignore[no-untyped-def]
    """The `depth` inputs of a window of `side` × `side` around each pixel, row by row."""
    channels: tl.constexpr = depth // (side * side)
    inside = (pixel < pixels) & (lane < depth)
    source = inputs + pixel.to(tl.int64) * channels
    if side > 1:
        tap = lane // channels
        dy, dx = tap // side - side // 2, tap % side - side // 2
        y, x = pixel // width % height + dy, pixel % width + dx
        inside &= (y >= 0) & (y < height) & (x >= 0) & (x < width)
        lane = (dy * width + dx) * channels + lane % channels
    return tl.load(source + lane, inside, 0.0)


@triton.jit  # type: ignore[untyped-decorator]
def product(  # type: ignore[no-untyped-def]
    inputs,
    matrix,
    bias,
    plus,
    signs,
    out,
    pixels: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
    depth: tl.constexpr,
    side: tl.constexpr,
    channels: tl.constexpr,
    backward: tl.constexpr,
    slope: tl.constexpr,
    layout: tl.constexpr,
    size: tl.constexpr,
    steps: tl.constexpr,
    block_pixels: tl.constexpr,
    block_depth: tl.constexpr,
    block_channels: tl.constexpr,
):
    """`inputs @ matrix + bias + plus`, times `slope` where `signs`, or else it, is not positive.

    `size` is a shuffle's factor, or the channels that take each dy and dx of a shift's `steps`.
    """
    pixel = tl.program_id(0) * block_pixels + tl.arange(0, block_pixels)[:, None]
    channel = tl.program_id(1) * block_channels + tl.arange(0, block_channels)[None, :]
    is_pixel, is_channel = pixel < pixels, channel < channels
    total = tl.zeros((block_pixels, block_channels), tl.float32)
    for first in range(0, depth, block_depth):
        lane = first + tl.arange(0, block_depth)
        across, down = lane[None, :], lane[:, None]
        rows = _gathered(inputs, pixel, across, pixels, height, width, depth, side)
        entry = down * channels + channel if backward else channel * depth + down
        total = tl.dot(rows, tl.load(matrix + entry, (down < depth) & is_channel, 0.0), total)

    wanted, place = is_pixel & is_channel, pixel.to(tl.int64) * channels + channel
    if bias is not None:
        total += tl.load(bias + channel, is_channel, 0.0)
    if plus is not None:
        total += tl.load(plus + place, wanted, 0.0).to(tl.float32)
    if slope is not None:
        sign = tl.load(signs + place, wanted, 0.0) if backward else total
        total = tl.where(sign > 0, total, total * slope)

    row, x = pixel // width, pixel % width
    if layout == SHIFTED:
        # A table in memory would make Triton work this out for each number, not for each vector.
        group, dy, dx = channel // size, 0 * channel, 0 * channel
        for index in tl.static_range(channels // size):
            dy = tl.where(group == index, steps[2 * index], dy)
            dx = tl.where(group == index, steps[2 * index + 1], dx)
        y, target = row % height + dy, pixel + dy * width + dx
        inside = (y >= 0) & (y < height) & (x + dx >= 0) & (x + dx < width)
        place = ((target + 4 * pixels) % pixels).to(tl.int64) * channels + channel
        # What leaves the picture wraps around as a zero, so each place is written exactly once.
        tl.store(out + place, 0.0, wanted & ~inside)
        wanted &= inside
    elif layout == SHUFFLED:  # the channels are in the order of sub-row, sub-column and feature
        part: tl.constexpr = channels // size
        place = ((row * size + channel // part) * width + x).to(tl.int64) * part + channel % part
    elif layout == UNSHUFFLED:
        target = (row // size * width + x // size * size + row % size) * size + x % size
        place = target.to(tl.int64) * channels + channel
    tl.store(out + place, total.to(tl.float16), wanted)


@triton.jit  # type: ignore[untyped-decorator]
def weight_gradient(  # type: ignore[no-untyped-def]
    inputs,
    gradient,
    sums,
    pixels: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
    depth: tl.constexpr,
    side: tl.constexpr,
    channels: tl.constexpr,
    turns: tl.constexpr,
    block_pixels: tl.constexpr,
    block_depth: tl.constexpr,
    block_channels: tl.constexpr,
):
    """Each row of `sums` gets the weight's and then the bias's gradient over some of the pixels."""
    channel = tl.program_id(0) * block_channels + tl.arange(0, block_channels)[:, None]
    lane = tl.program_id(1) * block_depth + tl.arange(0, block_depth)[None, :]
    share, is_channel, is_lane = tl.program_id(2), channel < channels, lane < depth
    of_weight = tl.zeros((block_channels, block_depth), tl.float32)
    # A product with ones sums on the tensor cores, and no thread waits for another.
    ones = tl.full((block_pixels, 16), 1.0, tl.float16)
    of_bias = tl.zeros((block_channels, 16), tl.float32)
    for turn in range(turns):
        pixel = (share * turns + turn) * block_pixels + tl.arange(0, block_pixels)
        across = pixel[None, :].to(tl.int64)
        left = tl.load(gradient + across * channels + channel, (across < pixels) & is_channel, 0.0)
        right = _gathered(inputs, pixel[:, None], lane, pixels, height, width, depth, side)
        of_weight = tl.dot(left, right, of_weight)
        of_bias = tl.dot(left, ones, of_bias)
    sums += share * channels * (depth + 1)
    tl.store(sums + channel * depth + lane, of_weight, is_channel & is_lane)
    if tl.program_id(1) == 0:
        totals = tl.max(of_bias, 1, keep_dims=True)  # its columns are equal
        tl.store(sums + channels * depth + channel, totals, is_channel)
