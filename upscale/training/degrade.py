"""Small pictures as the world makes them: blurred, resized somehow, noisy, and saved lossily."""

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from upscale.images.pixels import Pixels, is_grey
from upscale.images.recompress import recompressed

# How often each kernel makes the input. A renderer covers each pixel by area, as the box does.
_KERNELS = ("BICUBIC", "LANCZOS", "BOX", "HAMMING", "BILINEAR", "NEAREST")
_FOR_PHOTOS = (0.33, 0.3, 0.14, 0.1, 0.12, 0.01)
_FOR_DRAWINGS = (0.1, 0.1, 0.62, 0.05, 0.05, 0.08)
_CLEAN_PHOTOS, _CLEAN_DRAWINGS = 0.17, 0.45
_MACROBLOCK = 16


def photo_input(truth: Pixels, scale: int, random: Generator) -> Pixels:
    """`truth`, reduced by `scale` and most often spoiled. A grey picture stays grey."""
    drawn, grey = is_drawn(truth), is_grey(truth)
    kernel = Image.Resampling[random.choice(_KERNELS, p=_FOR_DRAWINGS if drawn else _FOR_PHOTOS)]
    large = Image.fromarray(truth)
    size = large.width // scale, large.height // scale
    if random.random() < (_CLEAN_DRAWINGS if drawn else _CLEAN_PHOTOS):
        if drawn and random.random() < 0.12:
            return _with_subpixel_fringes(large, size, scale)
        return np.asarray(large.resize(size, kernel))
    if random.random() < 0.35:
        large = large.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 1.1) * scale))
    if random.random() < 0.3:  # an earlier copy, which was saved and then resized again
        factor = random.uniform(0.85, 1.6)
        earlier = large.resize((round(size[0] * factor), round(size[1] * factor)), kernel)
        large = Image.fromarray(_saved_lossily(np.asarray(earlier), random))
        kernel = Image.Resampling[random.choice(["BICUBIC", "LANCZOS", "BILINEAR"])]
    small = np.asarray(large.resize(size, kernel))
    if random.random() < (0.15 if drawn else 0.35):
        small = _with_noise(small, grey, random)
    return _saved_lossily(small, random) if random.random() < 0.85 else small


def is_drawn(pixels: Pixels) -> bool:
    """Text and clip art repeat most pixels exactly, which no camera does."""
    return bool((pixels[::4, 1:] == pixels[::4, :-1]).all(2).mean() > 0.6)


def _with_subpixel_fringes(large: Image.Image, size: tuple[int, int], scale: int) -> Pixels:
    """Red and blue a little apart, as a screen's subpixel text has them."""
    step = max(scale // 4, 1)
    red, green, blue = np.moveaxis(np.asarray(large), 2, 0)
    apart = np.stack([np.roll(red, step, 1), green, np.roll(blue, -step, 1)], 2)
    return np.asarray(Image.fromarray(apart).resize(size, Image.Resampling.BOX))


def _with_noise(small: Pixels, grey: bool, random: Generator) -> Pixels:
    noise = random.normal(0, random.uniform(0.5, 13), (*small.shape[:2], 1))
    if not grey and random.random() < 0.8:
        noise = noise + random.normal(0, random.uniform(0, 10), small.shape)
    if random.random() < 0.25:  # demosaicing and resizing spread each grain over its neighbours
        noise = (noise + np.roll(noise, 1, 0)) / 1.6
        noise = (noise + np.roll(noise, 1, 1)) / 1.6
    if random.random() < 0.3:  # a sensor's noise grows with the light
        noise = noise * np.sqrt(0.3 + small.mean(2, keepdims=True) / 255)
    noisy: Pixels = (small + noise).round().clip(0, 255).astype(np.uint8)
    return noisy


def _saved_lossily(small: Pixels, random: Generator) -> Pixels:
    top, left = random.integers(_MACROBLOCK, size=2).tolist()  # a crop's blocks start anywhere
    small = np.pad(small, ((top, 0), (left, 0), (0, 0)), "symmetric")
    codec = "WEBP" if random.random() < 0.1 else "JPEG"
    subsampling = "4:2:0" if random.random() < 0.8 else "4:4:4"
    quality = round(random.triangular(25, 85, 98))
    return recompressed(small, codec, quality, subsampling)[top:, left:]
