"""The errors that users are meant to read."""

import importlib
import warnings
from collections.abc import Collection
from difflib import get_close_matches
from typing import Any


class UpscaleError(Exception):
    """A failure whose one-line message names the thing, the cause and the way out."""


class UsageError(UpscaleError, ValueError):
    """An argument that can never work, whatever the files hold."""


class UpscaleWarning(UserWarning):
    """The result is right, but users should know why it was slow."""


def warn(message: str) -> None:
    warnings.warn(message, UpscaleWarning, stacklevel=2)


def suggestion(word: str, known: Collection[str]) -> str:
    """The end of a message about a mistyped name."""
    by_lower = {name.lower(): name for name in known}
    close = get_close_matches(word.lower(), by_lower, n=1)
    return f"did you mean {by_lower[close[0]]}?" if close else f"use one of {', '.join(known)}"


def explain(error: BaseException) -> str:
    """One line for any failure."""
    if isinstance(error, MemoryError):
        return "out of memory; try a smaller --tile or scale"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    lines = dict.fromkeys(filter(None, map(str.strip, str(error).splitlines())))
    return "; ".join(list(lines)[:2]) or type(error).__name__


def extra_module(name: str, extra: str, purpose: str) -> Any:
    """Import a library that only one of upscale's extras installs."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise missing_extra(extra, purpose) from error


def missing_extra(extra: str, purpose: str) -> UpscaleError:
    return UpscaleError(
        f"{purpose} needs the {extra} extra: run `pip install '.[{extra}]'` in upscale's folder"
    )


def changed_meanwhile() -> UpscaleError:
    return UpscaleError("it changed while upscale was running; run again")
