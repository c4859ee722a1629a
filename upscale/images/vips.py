"""libvips, imported only for the pictures that need it."""

from functools import cache
from typing import Any


@cache
def vips() -> Any:
    import pyvips

    pyvips.cache_set_max(0)  # it would keep the last hundred pictures
    return pyvips
