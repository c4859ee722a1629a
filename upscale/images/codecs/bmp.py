"""Windows bitmaps."""

from pathlib import Path

from upscale.images.format import DamagedError
from upscale.images.pillow_format import PillowFormat


class Bmp(PillowFormat):
    name, extensions, signature = "BMP", (".bmp",), rb"BM"
    most_pixels, alpha = 1_400_000_000, False

    def check_whole(self, path: Path) -> None:
        with path.open("rb") as file:
            stated_size = int.from_bytes(file.read(6)[2:], "little")
        if path.stat().st_size < stated_size:
            raise DamagedError


FORMAT = Bmp()
