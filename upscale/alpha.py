"""Transparency: colour and alpha are upscaled apart, each made safe for the networks."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from upscale.images.pixels import Pixels, Size, quantised


def without_hidden_colour(colour: Pixels, alpha: Pixels) -> Pixels:
    """Replace whatever lies under clear pixels by a smooth continuation of what can be seen."""
    visible = alpha[..., 0] > 0
    if visible.all() or not visible.any():
        return colour * visible[..., None]
    covers = [Image.fromarray(visible.astype(np.float32))]
    while not np.asarray(covers[-1]).all():
        covers.append(covers[-1].reduce(2))
    filled = np.empty(colour.shape, colour.dtype)
    for channel in range(colour.shape[2]):
        seen = Image.fromarray((colour[..., channel] * visible).astype(np.float32))
        filled[..., channel] = quantised(_spread(seen, covers), colour.dtype)
    return filled


def _spread(seen: Image.Image, covers: list[Image.Image]) -> NDArray[np.float32]:
    """Each pixel's mean visible colour; where it has none, that of the picture at half the size."""
    cover = np.asarray(covers[0])
    if len(covers) > 1:
        coarse = Image.fromarray(_spread(seen.reduce(2), covers[1:]))
        result = np.array(
            coarse.resize(
                seen.size, Image.Resampling.BILINEAR, (0, 0, seen.width / 2, seen.height / 2)
            )
        )
    else:
        result = np.empty_like(cover)
    np.divide(np.asarray(seen), cover, out=result, where=cover > 0)
    return result


def without_ringing(
    bands: Iterable[Pixels], alpha: Pixels, size: Size, wrap: bool
) -> Iterator[Pixels]:
    """Hold upscaled alpha within the range of the 3×3 pixels that it came from.

    Clear and opaque areas then stay exactly so, and edges get no halo.
    """
    height, width = alpha.shape[:2]
    padded = np.pad(alpha[..., 0], 1, "wrap" if wrap else "edge")
    around = [padded[y : y + height, x : x + width] for y in range(3) for x in range(3)]
    low, high = around[0].copy(), around[0].copy()
    for neighbour in around[1:]:
        np.minimum(low, neighbour, out=low)
        np.maximum(high, neighbour, out=high)
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in ((height, size[1]), (width, size[0]))
    )
    for band in bands:
        own, rows = rows[: len(band)], rows[len(band) :]
        # Widen the few small rows first, so that the large copy moves whole rows.
        floor, ceiling = (
            bound[own[0] : own[-1] + 1].take(columns, 1)[own - own[0], :, None]
            for bound in (low, high)
        )
        yield np.minimum(np.maximum(band, floor, out=floor), ceiling, out=floor)
