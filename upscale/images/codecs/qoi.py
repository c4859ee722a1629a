"""The Quite OK Image format."""

from upscale.images.pillow_format import PillowFormat


class Qoi(PillowFormat):
    name, extensions, signature = "QOI", (".qoi",), rb"qoif"
    most_pixels, grey = 400_000_000, False


FORMAT = Qoi()
