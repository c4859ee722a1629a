"""Enlarge pictures and videos."""

TYPE_CHECKING = False  # type checkers take it as true; importing typing would delay the start
if TYPE_CHECKING:
    from upscale.jobs.upscaler import Upscaler
    from upscale.system.errors import UpscaleError

__all__ = ["UpscaleError", "Upscaler"]
__version__ = "0.2.0"
_HOMES = {"Upscaler": "upscale.jobs.upscaler", "UpscaleError": "upscale.system.errors"}


def __getattr__(name: str) -> object:
    """On demand, so that `upscale --help` does not wait for NumPy."""
    import importlib

    if name not in _HOMES:
        raise AttributeError(f"module 'upscale' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)
