"""A rectangle of pixels, and how to cut it into pieces."""

import math
from itertools import pairwise
from typing import Any, NamedTuple


class Box(NamedTuple):
    """The bottom row and the right column are just outside it, as in a slice."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def around(cls, pixels: Any) -> "Box":
        return cls(0, 0, pixels.shape[0], pixels.shape[1])

    @classmethod
    def from_pillow(cls, corners: tuple[int, int, int, int]) -> "Box":
        left, top, right, bottom = corners
        return cls(top, left, bottom, right)

    @property
    def for_pillow(self) -> tuple[int, int, int, int]:
        return self.left, self.top, self.right, self.bottom

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def area(self) -> int:
        return self.height * self.width

    def of(self, pixels: Any, scale: int = 1) -> Any:
        """A view of this part of a picture that has been enlarged by `scale`."""
        return pixels[
            self.top * scale : self.bottom * scale, self.left * scale : self.right * scale
        ]

    def within(self, outer: "Box") -> "Box":
        """The same box, measured from the corner of `outer`."""
        top, left = self.top - outer.top, self.left - outer.left
        return Box(top, left, top + self.height, left + self.width)

    def grown(self, margin: int, limit: "Box") -> "Box":
        """With a margin on each side, as far as that lies inside `limit`."""
        return Box(
            max(self.top - margin, limit.top),
            max(self.left - margin, limit.left),
            min(self.bottom + margin, limit.bottom),
            min(self.right + margin, limit.right),
        )

    def contains(self, other: "Box") -> bool:
        return other.grown(0, self) == other

    def tiles(self, tall: int, wide: int) -> list["Box"]:
        """Row by row, in nearly equal pieces, so that no sliver is left at the end."""
        rows, columns = _cuts(self.top, self.bottom, tall), _cuts(self.left, self.right, wide)
        return [Box(top, left, bottom, right) for top, bottom in rows for left, right in columns]


def _cuts(start: int, stop: int, most: int) -> list[tuple[int, int]]:
    count = math.ceil((stop - start) / most)
    return list(pairwise(start + (stop - start) * i // count for i in range(count + 1)))
