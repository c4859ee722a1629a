"""Enlarge pictures with SCNet and SCFFN."""

from typing import TYPE_CHECKING

from upscale.errors import UpscaleError

if TYPE_CHECKING:
    from upscale.upscaler import Upscaler

__all__ = ["UpscaleError", "Upscaler"]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    # On demand, so that `upscale --help` does not wait for NumPy.
    if name == "Upscaler":
        from upscale.upscaler import Upscaler

        return Upscaler
    raise AttributeError(f"module 'upscale' has no attribute '{name}'")
