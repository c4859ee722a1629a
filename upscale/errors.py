"""The errors that users are meant to read."""


class UpscaleError(Exception):
    """A failure whose one-line message names the thing, the cause and the way out."""


class UsageError(UpscaleError, ValueError):
    """An argument that can never work, whatever the files hold."""
