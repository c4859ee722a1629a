"""Windows icons. Of an icon's sizes, the largest is read."""

from typing import Any, BinaryIO

from upscale.images.description import Description
from upscale.images.pillow_format import PillowFormat


class Ico(PillowFormat):
    name, extensions, signature = "ICO", (".ico",), rb"\0\0\x01\0(?!ftyp|\0\0)"
    most_side = 256

    def open(self, file: BinaryIO) -> Any:
        icon = super().open(file)
        return icon.ico.getimage(icon.size)  # the wrapper drops a palette's transparency

    def save_options(self, picture: Description) -> dict[str, Any]:
        return {"sizes": [picture.pages[0].size]}


FORMAT = Ico()
