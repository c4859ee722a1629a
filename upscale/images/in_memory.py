"""Pictures that programs hand over: arrays, and Pillow images with their metadata."""

import numpy as np
from PIL import Image
from PIL.ExifTags import Base

from upscale.images.exif import Exif
from upscale.images.metadata import Metadata
from upscale.images.pixels import Pixels, check_float_range
from upscale.system.errors import UsageError

_OVERSHOOT = 0.5  # a filter may leave floats this far outside 0..1; more means another scale


def checked_pixels(pixels: object) -> Pixels:
    """An H×W×C array of uint8, uint16 or float32."""
    if not isinstance(pixels, np.ndarray):
        raise TypeError(
            f"Upscaler takes a Pillow image or a NumPy array, not {type(pixels).__name__}"
        )
    if pixels.ndim not in (2, 3) or not pixels.size or np.atleast_3d(pixels).shape[2] > 4:
        raise UsageError(f"a picture is H×W, or H×W×C with 1 to 4 channels, not {pixels.shape}")
    if pixels.dtype.kind == "f":
        check_float_range(pixels, _OVERSHOOT)
        return np.atleast_3d(pixels).astype(np.float32, copy=False)
    if pixels.dtype.name not in ("uint8", "uint16"):
        raise UsageError(f"pixels are uint8, uint16 or floats, not {pixels.dtype}")
    return np.atleast_3d(pixels).astype(pixels.dtype.name, copy=False)


def carry_over_metadata(source: Image.Image, result: Image.Image) -> None:
    """The pixels are not turned, so the orientation stays with them."""
    if source.mode != "CMYK" and "icc_profile" in source.info:
        result.info["icc_profile"] = source.info["icc_profile"]
    exif = Exif.parse(Metadata.cleaned({}, Exif.parse(source.info.get("exif")), False).exif)
    orientation = source.getexif().get(Base.Orientation)
    if isinstance(orientation, int) and 1 < orientation <= 8:
        exif = exif.with_orientation(orientation)
    if block := exif.to_block():
        result.info["exif"] = block
    if Base.Orientation in exif.tags:
        result.encoderinfo = {"exif": _OrientationOf(result.getexif())}


class _OrientationOf(Image.Exif):
    """Pillow saves EXIF only when asked. This makes a plain save upright, and tells no more."""

    def __init__(self, whole: Image.Exif) -> None:
        super().__init__()
        self._whole = whole
        self[Base.Orientation] = whole[Base.Orientation]

    def tobytes(self, offset: int = 8) -> bytes:
        self[Base.Orientation] = self._whole.get(Base.Orientation, 1)  # it may be turned by now
        return super().tobytes(offset)
