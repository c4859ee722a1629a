"""Conversions to sRGB."""

import numpy as np

from upscale.images.format import DamagedError
from upscale.images.pixels import Pixels, as_type, peak_of, quantised
from upscale.images.vips import vips


def to_srgb(pixels: Pixels, icc: bytes) -> Pixels:
    """Convert grey, RGB or CMYK through its profile. Alpha stays."""
    deep = pixels.dtype != np.uint8
    pixels = as_type(pixels, np.uint16) if deep else pixels
    spaces = {b"CMYK": "cmyk", b"GRAY": "grey16" if deep else "b-w"}
    space = spaces.get(icc[16:20], "rgb16" if deep else "srgb")
    image = vips().Image.new_from_array(pixels, interpretation=space).copy()
    image.set_type(vips().GValue.blob_type, "icc-profile-data", icc)
    try:
        converted = image.icc_transform(
            "srgb", embedded=True, intent="perceptual", depth=16 if deep else 8
        )
        result: Pixels = np.atleast_3d(converted.numpy())
    except vips().Error as error:
        raise DamagedError("its colour profile cannot be applied") from error
    return result[..., [1, -1][: pixels.shape[2]]] if pixels.shape[2] < 3 else result


def from_lab(samples: Pixels) -> Pixels:
    """As TIFF stores it: lightness over the type's range, then signed a and b. Alpha stays."""
    lab = samples[..., :3].astype(np.float32)
    if samples.dtype.kind != "f":
        size = samples.dtype.itemsize
        samples = samples.view(f"u{size}")
        lab[..., 0] = samples[..., 0] * np.float32(100 / peak_of(samples.dtype))
        lab[..., 1:] = samples[..., 1:3].view(f"i{size}") / 256 ** (size - 1)
    rgb = vips().Image.new_from_array(lab, interpretation="lab").colourspace("rgb16").numpy()
    return np.dstack([as_type(rgb, samples.dtype), samples[..., 3:]])


def from_cmyk(pixels: Pixels, icc: bytes | None) -> Pixels:
    if icc:
        return to_srgb(pixels, icc)
    peak = peak_of(pixels.dtype)  # without a profile, the plain formula that browsers use
    colour = (peak - pixels[..., :3]) * (1 - pixels[..., 3:4] / np.float32(peak))
    return np.concatenate([quantised(colour, pixels.dtype), pixels[..., 4:]], axis=2)
