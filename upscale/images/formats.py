"""Finding a picture format: by a file's content, or by its name."""

import re

from upscale.images import codecs
from upscale.images.format import Format
from upscale.system.discovery import modules_of
from upscale.system.errors import UpscaleError, UsageError, suggestion

READ: list[Format] = [module.FORMAT for module in modules_of(codecs)]
WRITTEN = [kind for kind in READ if not kind.stand_in]
PICTURE_EXTENSIONS = {extension for kind in READ for extension in kind.extensions} | {
    ".mpo",
    ".pbm",
}
_BY_NAME = {extension[1:]: kind for kind in WRITTEN for extension in kind.extensions}
_RAW = rb"II\*\0.{4}CR|IIR[OS]|MMOR|IIU\0|FUJIFILMCCD|.{4}ftypcrx |II.{4}HEAPCCDR|\0MRM|FOVb"


def format_of(head: bytes) -> Format:
    if re.match(_RAW, head, re.DOTALL):
        raise UpscaleError(codecs.RAW_ADVICE)
    for kind in READ:
        if kind.recognises(head):
            return kind
    names = ", ".join(kind.name for kind in READ)
    raise UpscaleError(f"damaged, or not a picture that upscale reads ({names})")


def format_named(name: str) -> Format:
    """The output format for a `--format` or a file's extension."""
    try:
        return _BY_NAME[name.lower().removeprefix(".")]
    except KeyError:
        raise UsageError(f"upscale cannot write '{name}'; {suggestion(name, _BY_NAME)}") from None
