"""Windows bitmaps."""

from upscale.images.pillow_format import PillowFormat


class Bmp(PillowFormat):
    name, extensions, signature = "BMP", (".bmp",), rb"BM"
    most_pixels, alpha = 1_400_000_000, False


FORMAT = Bmp()
