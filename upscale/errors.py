"""The errors that users are meant to read."""

from collections.abc import Collection
from difflib import get_close_matches


class UpscaleError(Exception):
    """A failure whose one-line message names the thing, the cause and the way out."""


class UsageError(UpscaleError, ValueError):
    """An argument that can never work, whatever the files hold."""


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
