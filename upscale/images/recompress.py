"""What a lossy save does to a picture."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def recompressed(
    pixels: NDArray[np.uint8], codec: str, quality: int, subsampling: str = "4:2:0"
) -> NDArray[np.uint8]:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, codec, quality=quality, subsampling=subsampling)
    with Image.open(file) as saved:
        return np.asarray(saved)
