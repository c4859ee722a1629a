"""Transparency: colour and alpha are upscaled apart, each made safe for the networks."""

from collections.abc import Iterable, Iterator
from functools import reduce

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from upscale.images.pixels import Pixels, Size, peak_of, quantised


def without_hidden_colour(colour: Pixels, alpha: Pixels) -> Pixels:
    """Replace whatever lies under clear pixels by a smooth continuation of what can be seen."""
    return _continued(colour, alpha[..., 0] > 0)


def without_rounding_noise(colour: Pixels, alpha: Pixels) -> Pixels:
    """Editors round colour times alpha, so a faint pixel's colour is noise that a network sharpens.

    It moves towards that of the solid pixels nearby, by at most one level of what can be seen.
    """
    if alpha.dtype.kind == "f":
        return colour
    peak, cover = peak_of(alpha.dtype), alpha[..., 0]
    solid = cover > peak // 4
    faint = (cover > 0) & ~solid
    if not (faint.any() and solid.any()):
        return colour
    own, slack = colour[faint].astype(np.int32), peak // alpha[faint]
    result = colour.copy()
    result[faint] = _continued(colour, solid)[faint].clip(own - slack, own + slack)
    return result


def _continued(colour: Pixels, visible: NDArray[np.bool_]) -> Pixels:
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
    """Hold upscaled alpha near the four pixels around it: within their spread of their range.

    Clear and opaque areas then stay exactly so, and edges get no halo.
    """
    height, width = alpha.shape[:2]
    padded = np.pad(alpha[..., 0], 1, "wrap" if wrap else "edge")
    corners = padded[:-1, :-1], padded[:-1, 1:], padded[1:, :-1], padded[1:, 1:]
    low, high = reduce(np.minimum, corners), reduce(np.maximum, corners)
    spread = high - low
    low, high = (
        low - np.minimum(spread, low),
        high + np.minimum(spread, peak_of(alpha.dtype) - high),
    )
    # The cell between four old pixels' centres in which each new pixel's centre lies.
    rows, columns = (
        ((2 * np.arange(new) + 1) * old + new) // (2 * new)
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


def with_alpha(colour: Pixels, alpha: Pixels) -> Pixels:
    whole = np.empty((*colour.shape[:2], colour.shape[2] + 1), colour.dtype)
    for channel in range(colour.shape[2]):  # NumPy copies runs of three far more slowly
        whole[..., channel] = colour[..., channel]
    whole[..., -1:] = alpha
    return whole
