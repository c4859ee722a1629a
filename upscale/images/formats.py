"""The picture formats, and what each can hold."""

from dataclasses import dataclass

from upscale.errors import UsageError, suggestion
from upscale.images.pixels import Size


@dataclass(frozen=True)
class Format:
    name: str
    extensions: tuple[str, ...]
    most_side: int = 2**31 - 1
    most_pixels: int = 2**62
    bits: int = 8
    alpha: bool = True
    grey: bool = True
    animation: bool = False
    pages: bool = False
    metadata: bool = False  # a colour profile, EXIF and XMP
    bytes_to_encode: int = 4  # memory for each pixel; 0 where bands stream to the file

    def size_problem(self, size: Size) -> str | None:
        over = f"{size[0]}×{size[1]} is over {self.name}'s limit of"
        if max(size) > self.most_side:
            return f"{over} {self.most_side} a side"
        if size[0] * size[1] > self.most_pixels:
            return f"{over} {self.most_pixels // 10**6} megapixels"
        return None


PNG = Format("PNG", (".png", ".apng"), bits=16, animation=True, metadata=True, bytes_to_encode=0)
JPEG = Format("JPEG", (".jpg", ".jpeg", ".jpe", ".jfif"), 65500, alpha=False, metadata=True)
WEBP = Format(
    "WebP", (".webp",), 16383, grey=False, animation=True, metadata=True, bytes_to_encode=24
)
AVIF = Format(
    "AVIF", (".avif",), 32768, 16384**2, animation=True, metadata=True, bytes_to_encode=40
)
TIFF = Format("TIFF", (".tif", ".tiff"), bits=32, pages=True, metadata=True, bytes_to_encode=0)
GIF = Format("GIF", (".gif",), 65535, animation=True, bytes_to_encode=36)
BMP = Format("BMP", (".bmp",), most_pixels=1_400_000_000, alpha=False)
ICO = Format("ICO", (".ico",), 256)
TGA = Format("TGA", (".tga",), 65535)
QOI = Format("QOI", (".qoi",), most_pixels=400_000_000, grey=False)
PNM = Format("PNM", (".pnm", ".ppm", ".pgm"), bits=16, alpha=False, bytes_to_encode=0)
HEIC = Format("HEIC", (".heic", ".heif", ".hif"))

WRITTEN = (PNG, JPEG, WEBP, AVIF, TIFF, GIF, BMP, ICO, TGA, QOI, PNM)
READ = (*WRITTEN, HEIC)
PICTURE_EXTENSIONS = {extension for kind in READ for extension in kind.extensions} | {
    ".mpo",
    ".pbm",
}
RAW_ADVICE = "a camera RAW file; develop it first, for example with darktable, and export a TIFF"
_BY_NAME = {extension[1:]: kind for kind in WRITTEN for extension in kind.extensions}


def format_named(name: str) -> Format:
    """The output format for a `--format` or a file's extension."""
    try:
        return _BY_NAME[name.lower().removeprefix(".")]
    except KeyError:
        raise UsageError(f"upscale cannot write '{name}'; {suggestion(name, _BY_NAME)}") from None
