"""Pixels as H×W×C arrays: grey, grey and alpha, RGB or RGBA, in uint8, uint16 or float32."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from PIL import Image

from upscale.system.errors import UsageError

Pixels = NDArray[Any]
Size = tuple[int, int]  # width and height, as Pillow has them
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # Pillow's, by the number of channels


def peak_of(dtype: DTypeLike) -> int:
    kind = np.dtype(dtype)
    return (1 << 8 * kind.itemsize) - 1 if kind.kind == "u" else 1


def size_of(pixels: Pixels) -> Size:
    return pixels.shape[1], pixels.shape[0]


def has_alpha(channels: int) -> bool:
    return channels in (2, 4)


def is_grey(rgb: Pixels) -> bool:
    """A sample first, since that settles it for nearly every picture."""
    parts = rgb[::16, ::16], rgb
    return all(np.array_equal(part[..., 0], part[..., c]) for part in parts for c in (1, 2))


def check_float_range(pixels: Pixels, slack: float) -> None:
    low, high = pixels.min(), pixels.max()
    if not -slack <= low <= high <= 1 + slack:
        raise UsageError(f"float pixels must lie in 0..1, and these span {low:g} to {high:g}")


def quantised(levels: NDArray[np.floating], dtype: DTypeLike) -> Pixels:
    """Round and clip `levels`, which are already on the scale of `dtype`. They are overwritten."""
    if np.dtype(dtype).kind == "u":
        levels += 0.5
    return levels.clip(0, peak_of(dtype), out=levels).astype(dtype, copy=False)


def as_type(pixels: Pixels, dtype: DTypeLike) -> Pixels:
    return widened(pixels, peak_of(pixels.dtype), dtype)


def widened(values: Pixels, peak: int, dtype: DTypeLike = np.uint16) -> Pixels:
    """From values in 0..`peak` to the whole range of `dtype`."""
    if values.dtype == dtype and peak == peak_of(dtype):
        return values
    return quantised(values * np.float32(peak_of(dtype) / peak), dtype)


def unpremultiplied(pixels: Pixels) -> Pixels:
    cover = pixels[..., -1:] / np.float32(peak_of(pixels.dtype))
    colour = quantised(pixels[..., :-1] / np.where(cover > 0, cover, 1), pixels.dtype)
    return np.concatenate([colour, pixels[..., -1:]], axis=2)


def on_white(pixels: Pixels) -> Pixels:
    if not has_alpha(pixels.shape[2]):
        return pixels
    peak = peak_of(pixels.dtype)
    cover = pixels[..., -1:] / np.float32(peak)
    return quantised(pixels[..., :-1] * cover + peak * (1 - cover), pixels.dtype)


def as_colour(pixels: Pixels) -> Pixels:
    """RGB or RGBA."""
    return pixels[..., [0, 0, 0, 1][: pixels.shape[2] + 2]] if pixels.shape[2] < 3 else pixels


def expanded_mode(image: Image.Image) -> str:
    """The mode that holds an 8-bit picture without its palette or colour key."""
    colour = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    return f"{colour}A" if image.has_transparency_data else colour


def from_pillow(image: Image.Image) -> Pixels:
    if image.mode.startswith("I"):
        pixels = np.asarray(image).clip(0, 65535).astype(np.uint16)
    elif image.mode in ("F", expanded_mode(image)):
        pixels = np.asarray(image)
    else:
        pixels = np.asarray(image.convert(expanded_mode(image)))
    return np.atleast_3d(pixels)


def to_pillow(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
