"""The eight flips and turns of a picture."""

from itertools import product
from typing import Any, NamedTuple

from numpy.typing import NDArray

from upscale.images.box import Box


class Orientation(NamedTuple):
    """Flips first, then the exchange of rows and columns."""

    upside_down: bool = False
    mirrored: bool = False
    transposed: bool = False

    def view(self, pixels: NDArray[Any]) -> NDArray[Any]:
        flipped = pixels[:: -1 if self.upside_down else 1, :: -1 if self.mirrored else 1]
        return flipped.swapaxes(0, 1) if self.transposed else flipped

    def box_in_view(self, box: Box, picture: Box) -> Box:
        """Where a part of the picture lies in its view."""
        top, left, bottom, right = box
        if self.upside_down:
            top, bottom = picture.height - bottom, picture.height - top
        if self.mirrored:
            left, right = picture.width - right, picture.width - left
        return Box(left, top, right, bottom) if self.transposed else Box(top, left, bottom, right)

    def undone(self, pixels: NDArray[Any]) -> NDArray[Any]:
        return self._replace(transposed=False).view(
            pixels.swapaxes(0, 1) if self.transposed else pixels
        )


ALL = [Orientation(*flags) for flags in product((False, True), repeat=3)]
UP_TO_TURNS = [Orientation(), Orientation(upside_down=True)]  # each of the others is one, turned

# What sets a picture upright, by the value of its EXIF tag.
FROM_EXIF: dict[float, Orientation] = {
    2: Orientation(mirrored=True),
    3: Orientation(upside_down=True, mirrored=True),
    4: Orientation(upside_down=True),
    5: Orientation(transposed=True),
    6: Orientation(upside_down=True, transposed=True),
    7: Orientation(upside_down=True, mirrored=True, transposed=True),
    8: Orientation(mirrored=True, transposed=True),
}
