"""Targa."""

from upscale.images.pillow_format import PillowFormat


class Tga(PillowFormat):
    name, extensions = "TGA", (".tga",)
    # It has no magic number, only a type and a depth that must be among the known ones.
    signature = rb".[\0\x01][\x01-\x03\x09-\x0b].{13}[\x01\x08\x0f\x10\x18\x20]"
    most_side = 65535


FORMAT = Tga()
