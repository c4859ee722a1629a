"""Small pictures as the world makes them: resized somehow, a little noisy, and saved lossily."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from upscale.images.recompress import recompressed

_KERNELS = {
    Image.Resampling.BICUBIC: 0.5,
    Image.Resampling.LANCZOS: 0.25,
    Image.Resampling.BOX: 0.1,
    Image.Resampling.HAMMING: 0.05,
    Image.Resampling.BILINEAR: 0.1,
}
_CLEAN_SHARE = 0.1
_MACROBLOCK = 16


def photo_input(
    truth: NDArray[np.uint8], scale: int, random: np.random.Generator
) -> NDArray[np.uint8]:
    large = Image.fromarray(truth)
    size = large.width // scale, large.height // scale
    if random.random() < _CLEAN_SHARE:
        return np.asarray(large.resize(size, Image.Resampling.BICUBIC))
    if random.random() < 0.15:
        large = large.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 0.3) * scale))
    kernel = list(_KERNELS)[random.choice(len(_KERNELS), p=list(_KERNELS.values()))]
    small = np.asarray(large.resize(size, kernel))
    if random.random() < 0.15:
        # A sensor's noise grows with the light; demosaicing often leaves it alike in all colours.
        grain = random.normal(0, random.uniform(1, 5), (*small.shape[:2], random.choice([1, 3])))
        small = (small + grain * np.sqrt(0.2 + small / 255)).round().clip(0, 255).astype(np.uint8)
    top, left = random.integers(_MACROBLOCK, size=2)  # a cropped file's blocks start anywhere
    small = np.pad(small, ((top, 0), (left, 0), (0, 0)), "symmetric")
    codec = "WEBP" if random.random() < 0.1 else "JPEG"
    subsampling = "4:2:0" if random.random() < 0.75 else "4:4:4"
    return recompressed(small, codec, int(random.integers(30, 96)), subsampling)[top:, left:]


def harsh_pattern(side: int, random: np.random.Generator) -> NDArray[np.float32]:
    """Dither, stripes or pixel art: more contrast than any reduced photograph has."""
    periods = random.choice([1, 2, 2, 2, 3, 4, 6, side, side], 2)
    motif = random.random((*periods, random.choice([1, 3]))) < random.uniform(0.2, 0.8)
    rows, columns = np.ogrid[:side, :side]
    if random.random() < 0.3:  # slanted, as in a chequerboard
        columns = columns + rows
    pattern = motif[rows % periods[0], columns % periods[1]]
    return np.broadcast_to(pattern, (side, side, 3)).astype(np.float32)
